"""A table's fits after its search, by the best trial's recipe or by the champion's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.home import kept
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Rows
from prefect_hpo.engine.fingerprint import CODE, digest
from prefect_hpo.engine.kinds.table_plan import TablePlan
from prefect_hpo.registry.packaging import FittedModel
from prefect_hpo.training.model_recipe import ModelRecipe
from prefect_hpo.workers.pool import Pool

MOST_REFITS = 5


@dataclass(frozen=True, eq=False)
class TableFit:
    """What a recipe gave on these `rows`. It `is_allowed` if it meets the study's constraints."""

    recipe: "TableRecipe"
    rows: Rows
    model: FittedModel
    measures: dict[str, float]
    is_allowed: bool


class TableRecipe(ABC):
    """A way to train a model, whose fits run in a worker. `title` names it in files and errors."""

    def __init__(self, plan: TablePlan, pool: Pool, title: str) -> None:
        self.plan, self.pool, self.title = plan, pool, title

    @property
    @abstractmethod
    def digest(self) -> str | None:
        """The same for recipes that give the same model, or `None` if it cannot be stored."""

    @abstractmethod
    def pickled(self) -> bytes: ...

    @abstractmethod
    def _train(self, rows: Rows, dataset: Dataset | None) -> Any: ...

    def fit(self, rows: Rows, dataset: Dataset | None = None) -> TableFit:
        """The fit on these rows of the search's table, or of a `dataset` with other columns."""
        # A resumed search must score and register the same fit, however random the model.
        name = f"refit-{self.title.replace(' ', '-')}-{len(rows)}{'-wide' * (dataset is not None)}"
        try:
            pickled, measures = kept(
                self.pool.folder / f"{name}.pickle", partial(self._train, rows, dataset)
            )
        except SearchError as error:
            raise SearchError(f"The final fit of {self.title} failed. {error}") from None
        is_allowed = not self.plan.problem.violation(Result(measures=measures))
        return TableFit(self, rows, FittedModel.load(pickled), measures, is_allowed)


class TrialRecipe(TableRecipe):
    def __init__(self, plan: TablePlan, pool: Pool, ledger: Ledger, trial: Trial) -> None:
        super().__init__(plan, pool, f"trial {trial.number}")
        self.trial, self._stages = trial, ledger.schedule(trial)
        self.fold_scores = [-loss for loss in ledger.result_of(trial).fold_losses]

    @cached_property
    def digest(self) -> str | None:
        recipe = self.plan.work.recipe(self._stages)
        # An estimator's digest has its parameters and its class's name, but not the class's code.
        return digest([recipe.parts(), self.plan.fingerprint[CODE]]) if recipe else None

    def pickled(self) -> bytes:
        stages = self._stages
        return bytes(self.pool.call(lambda work: work.recipe(stages).pickled()))

    def _train(self, rows: Rows, dataset: Dataset | None) -> Any:
        stages = self._stages
        if dataset is None:
            return self.pool.call(lambda work: work.refit(stages, rows))
        return self.pool.call(lambda work: work.fit_recipe(work.recipe(stages), rows, dataset))


class StoredRecipe(TableRecipe):
    def __init__(
        self, plan: TablePlan, pool: Pool, version: int, pickled: bytes, digest: str | None
    ) -> None:
        super().__init__(plan, pool, f"version {version}")
        self._pickled, self._digest = pickled, digest

    @property
    def digest(self) -> str | None:
        return self._digest

    def pickled(self) -> bytes:
        return self._pickled

    def _train(self, rows: Rows, dataset: Dataset | None) -> Any:
        pickled = self._pickled
        return self.pool.call(
            lambda work: work.fit_recipe(ModelRecipe.load(pickled), rows, dataset)
        )


def fit_winner(plan: TablePlan, pool: Pool, ledger: Ledger) -> TableFit:
    """The best trial's fit on the search's rows, or the next best's if that breaks a constraint."""
    for trial in ledger.ranked()[:MOST_REFITS]:
        fit = TrialRecipe(plan, pool, ledger, trial).fit(plan.table.folds.split.search)
        if fit.is_allowed:
            return fit
    found = ", ".join(f"{name} {fit.measures[name]:.3g}" for name in plan.problem.constraints)
    raise SearchError(
        f"The best trials met the constraints on folds, but not when trained on all their rows "
        f"({found}). Loosen the constraints, or narrow the space to smaller models."
    )
