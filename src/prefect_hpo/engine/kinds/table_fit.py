"""A table's fits after its search: the candidate, and the untuned estimator to compare it with."""

import math
import threading
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.home import kept
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate, independent_units, rival
from prefect_hpo.registry.challenger import TableChallenger, save_scored_fit, score_challenger
from prefect_hpo.registry.gate import Challenger
from prefect_hpo.registry.packaging import FittedModel, Lineage, save_model, save_probe
from prefect_hpo.report.results import TuneResult
from prefect_hpo.study.models import Model
from prefect_hpo.workers.pool import Pool

MOST_REFITS = 5
TRIED_ROWS = 50
LEAST_WAIT_SECONDS = 2.0
WAIT_SHARE = 0.1
LEAST_LIMIT_SECONDS = 60.0


class BestTrial:
    """The recipe that fits the best trial, or the next best if a larger fit breaks a constraint.

    Given the fit that was `scored`, it fits that trial on every row.
    """

    def __init__(
        self, table: PreparedTable, pool: Pool, ledger: Ledger, scored: "TableFit | None" = None
    ) -> None:
        self.table, self.pool, self.ledger, self.scored = table, pool, ledger, scored
        self.rows: Rows = np.arange(len(table.dataset)) if scored else table.folds.split.search

    def fit(self) -> "TableFit":
        problem = self.ledger.problem
        for trial in [self.scored.trial] if self.scored else self.ledger.ranked()[:MOST_REFITS]:
            # A resumed search must score and register the same fit, however random the model.
            path = self.pool.folder / f"refit-{trial.number}-{len(self.rows)}.pickle"
            pickled, measures = kept(path, partial(self._refit, trial))
            if not problem.violation(Result(measures=measures)):
                return TableFit(self, trial, FittedModel.load(pickled))
        found = ", ".join(f"{name} {measures[name]:.3g}" for name in problem.constraints)
        raise SearchError(
            f"The best trials met the constraints on folds, but not when trained on all their rows "
            f"({found}). Loosen the constraints, or narrow the space to smaller models."
        )

    def _refit(self, trial: Trial) -> Any:
        stages, rows = self.ledger.schedule(trial), self.rows
        try:
            return self.pool.call(lambda work: work.refit(stages, rows))
        except SearchError as error:
            raise SearchError(f"The final fit of trial {trial.number} failed. {error}") from None


class TableFit:
    """The model that a recipe gave."""

    def __init__(self, recipe: BestTrial, trial: Trial, model: FittedModel) -> None:
        self.recipe, self.trial, self.model = recipe, trial, model

    def as_challenger(self) -> TableChallenger:
        fold_scores = [-loss for loss in self.recipe.ledger.result_of(self.trial).fold_losses]
        return score_challenger(self.model.predictor, self.recipe.table, fold_scores)

    def save(self, folder: Path) -> None:
        table, scored = self.recipe.table, self.recipe.scored
        save_model(self.model, Lineage.of(table, self.recipe.rows), folder)
        save_probe(self.model.predictor, folder)
        if scored is not None:
            save_scored_fit(scored.model, Lineage.of(table, scored.recipe.rows), folder)

    def example(self) -> tuple[Any, Any]:
        table, predictor = self.recipe.table, self.model.predictor
        tried = table.folds.split.holdout[:TRIED_ROWS]
        expected = table.metric.predictions(predictor, tried).respond("predict")
        return table.rows.iloc[tried][list(predictor.schema)], expected


def untuned(model: Model) -> dict[str, Any]:
    """What a preset changes in its estimator's defaults before any tuning."""
    first = model.preset.first if model.preset else {}
    return {name: value for name, value in first.items() if name in model.estimator.get_params()}


def are_defaults(model: Model, params: dict[str, Any]) -> bool:
    """Whether these are the defaults, or a preset's first trial, where a log scale lifts a 0."""
    defaults = dict(model.defaults)
    if model.has_default_space:
        defaults |= model.space.resolve(model.space.adapt(defaults))
    return all(repr(value) == repr(defaults.get(name)) for name, value in params.items())


class DefaultsFit:
    """One more fit, on a thread and a spare worker, that the search can do without."""

    def __init__(
        self, table: PreparedTable, pool: Pool, model: Model, best: dict[str, Any], searched: float
    ) -> None:
        self._table, self._pool, self._model = table, pool, model
        # A fit that hangs must give its worker back, in case the closing steps are tried again.
        self._limit = max(LEAST_LIMIT_SECONDS, searched)
        self._is_needed = not are_defaults(model, best)
        self._estimate: Future[Estimate] | None = None

    def start(self) -> None:
        if self._is_needed and self._estimate is None:
            self._estimate = Future()
            threading.Thread(target=self._run, args=[self._estimate], daemon=True).start()

    def _run(self, estimate: Future[Estimate]) -> None:
        table, split = self._table, self._table.folds.split
        name, params = self._model.name, untuned(self._model)
        try:
            pickled = self._pool.call(lambda work: work.fit_once(name, params), self._limit)
            units = independent_units(table.dataset, split.units, split.holdout)
            with table.study.code.running():
                predictor = FittedModel.load(pickled).predictor
                predictions = table.metric.predictions(predictor, split.holdout)
                estimate.set_result(Bootstrap(units).estimate(predictions))
        except Exception as error:
            estimate.set_exception(error)

    def add_to(self, result: TuneResult, challenger: Challenger) -> None:
        """Add the comparison, or why there is none. The pool's end stops a fit that is given up."""
        self.start()
        patience = max(LEAST_WAIT_SECONDS, WAIT_SHARE * result.seconds)
        if self._estimate is None:
            result.default_score = challenger.holdout.value
            result.defaults_note = "The winner is the estimator's defaults."
        elif not wait([self._estimate], patience).done:
            result.defaults_note = "The estimator's defaults took too long to fit for a comparison."
        elif self._estimate.exception() or not math.isfinite(self._estimate.result().value):
            result.defaults_note = "The estimator's defaults failed to fit, so they have no score."
        else:
            theirs, rows = self._estimate.result(), challenger.cases
            result.default_score = theirs.value
            result.rivals.append(rival("defaults", rows, challenger.holdout, theirs))
