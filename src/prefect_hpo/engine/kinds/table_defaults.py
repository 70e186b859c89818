"""The fit of the untuned estimator, which shows what a search has gained."""

import math
import threading
from concurrent.futures import Future, wait
from typing import Any

from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate, independent_units, rival
from prefect_hpo.registry.gate import Challenger
from prefect_hpo.registry.packaging import FittedModel
from prefect_hpo.report.results import TuneResult
from prefect_hpo.study.models import Model
from prefect_hpo.workers.pool import Pool

LEAST_WAIT_SECONDS = 2.0
WAIT_SHARE = 0.1
LEAST_LIMIT_SECONDS = 60.0


def untuned(model: Model) -> dict[str, Any]:
    """What a preset changes in its estimator's defaults before any tuning."""
    first = model.preset.first if model.preset else {}
    return {name: value for name, value in first.items() if name in model.estimator.get_params()}


def are_defaults(model: Model, params: dict[str, Any]) -> bool:
    """Whether these are the defaults, or a preset's first trial, where a log scale lifts a 0."""
    defaults = model.defaults | model.settled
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
