"""A table's candidate: one trial, fitted once more on all the search rows or on every row."""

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
from prefect_hpo.registry.challenger import TableChallenger, score_challenger
from prefect_hpo.registry.champion import save_scored_fit
from prefect_hpo.registry.packaging import FittedModel, Lineage, save_model, save_probe
from prefect_hpo.workers.pool import Pool

MOST_REFITS = 5
TRIED_ROWS = 50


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
