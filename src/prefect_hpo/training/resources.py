"""What an early-stopping strategy rations (iterations, rows or folds), and how iterations grow."""

from dataclasses import dataclass
from typing import Literal

from sklearn.pipeline import Pipeline

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Needs, Resource, ResourceKind
from prefect_hpo.core.space import Choice, Range
from prefect_hpo.data.splits import Folds
from prefect_hpo.study.estimators import final_step, library_of
from prefect_hpo.study.models import Model, ModelChoice
from prefect_hpo.study.parameters import other_spellings
from prefect_hpo.study.schema import Budget

DEFAULT_ITERATIONS = 100
LEAST_SHARE = 1 / 27
LEAST_ROWS = 200
LEAST_ROWS_PER_CLASS = 20


@dataclass(frozen=True)
class Growth:
    """How an estimator trains for more iterations without starting again.

    `parameter` is the estimator's own name for the count, with any Pipeline prefix.
    With warm starts the count is a `total` for ensembles and an `increment` for solvers.
    Growth is `natural` where fewer iterations give a rough version of the same model.
    """

    parameter: str | None
    style: Literal["total", "increment", "booster", "epochs"]
    natural: bool


def growth_of(model: Model) -> Growth | None:
    """How the model grows, if every configuration of its space can."""
    estimator = model.estimator
    prefix = f"{estimator.steps[-1][0]}__" if type(estimator) is Pipeline else ""
    estimator = final_step(estimator)
    params, searched = estimator.get_params(deep=False), model.space.dimensions

    def may_be(name: str, *values: object) -> bool:
        if (dimension := searched.get(prefix + name)) is None:
            return any(params.get(name) is v or str(params.get(name)) == v for v in values)
        return isinstance(dimension, Choice) and any(v in dimension.values for v in values)

    count = next((name for name in ("n_estimators", "max_iter") if name in params), None)
    parameter = count and prefix + count
    if count and library_of(estimator):
        rivals = other_spellings(estimator, count)  # They would overrule the count.
        is_overruled = any(name in params or prefix + name in searched for name in rivals)
        # Dart rescales its earlier trees and a forest averages them, so neither just goes on.
        adds = not any(
            may_be(name, "dart", "rf") for name in ("boosting_type", "boosting", "booster")
        )
        return None if is_overruled else Growth(parameter, "booster", adds)
    # With these settings `partial_fit` is no stand-in, and naive Bayes would count rows twice.
    needs_fit = may_be("early_stopping", True) or may_be("class_weight", "balanced")
    needs_fit |= may_be("solver", "lbfgs") or type(estimator).__module__ == "sklearn.naive_bayes"
    if hasattr(estimator, "partial_fit") and not needs_fit:
        return Growth(parameter, "epochs", count is not None)
    if count and "warm_start" in params:
        is_ensemble = count == "n_estimators" or hasattr(estimator, "staged_predict")
        stops_itself = may_be("early_stopping", True) or (
            "early_stopping" not in params and params.get("n_iter_no_change")
        )
        return Growth(
            parameter, "total" if is_ensemble else "increment", is_ensemble and not stops_itself
        )
    return None


def choose_resource(
    needs: Needs, budget: Budget, models: ModelChoice, folds: Folds
) -> tuple[Resource, Growth | None]:
    """The resource for a strategy with these `needs`, and how iterations grow if it is those."""
    if not needs.partial_budgets:
        if budget.resource or budget.min_budget or budget.max_budget:
            raise InputError(
                "resource, min_budget and max_budget are for strategies that stop trials early, "
                "such as asha. Remove them, or choose one of those."
            )
        return Resource(), None
    growth, count = _growth(models)
    rows = min(len(train) for train, _ in folds)
    labels = folds.dataset.target.labels
    least_rows = max(LEAST_ROWS, 0 if labels is None else LEAST_ROWS_PER_CLASS * len(labels))
    kind: ResourceKind = "rows" if rows >= 9 * least_rows else "folds"
    if needs.checkpoints or (growth and growth.natural):
        kind = "iterations"
    kind = budget.resource or kind
    if needs.checkpoints and kind != "iterations":
        raise InputError("This strategy hands weights on, so its resource must be iterations.")
    if kind == "iterations":
        if growth is None:
            raise InputError(
                "Training in steps needs one model with partial_fit or warm_start, such as the "
                "mlp preset, and its iteration count as a range or one number. Change the model, "
                "or use asha with rows or folds."
            )
        return budget.within(kind, max(int(count * LEAST_SHARE), 1), count), growth
    if budget.max_budget is not None:
        raise InputError(f"The last rung uses all {kind}, so max_budget has no effect. Remove it.")
    if kind == "folds":
        return budget.within(kind, 1, folds.count), None
    return budget.within(kind, max(int(rows * LEAST_SHARE), least_rows), rows), None


def _growth(models: ModelChoice) -> tuple[Growth | None, int]:
    """How the one model grows, and its full count: the top of its range, or else its default."""
    model, *others = models.models.values()
    growth = None if others else growth_of(model)
    steps = [name for name, _ in getattr(model.estimator, "steps", [])]
    if growth is None or (steps and steps[-1] in model.space.dimensions):
        return None, 0
    searched = model.space.dimensions.get(growth.parameter or "")
    if searched is None:
        count = model.defaults.get(growth.parameter or "")
    elif isinstance(searched, Range):
        count = int(searched.high)
    elif searched.size > 1:
        return None, 0
    else:
        count = searched.values[0]
    return growth, count if isinstance(count, int) and count > 0 else DEFAULT_ITERATIONS
