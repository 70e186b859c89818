"""How an estimator trains for more iterations without starting again."""

from dataclasses import dataclass
from typing import Any, Literal

from sklearn.pipeline import Pipeline

_BOOSTER_ARGUMENTS = {"lightgbm": "init_model", "xgboost": "xgb_model"}


@dataclass(frozen=True)
class Growth:
    """`parameter` is the estimator's own name for the count, with any Pipeline prefix.

    With warm starts the count is a `total` for ensembles and an `increment` for solvers.
    Growth is `natural` where fewer iterations give a rough version of the same model.
    """

    parameter: str | None
    style: Literal["total", "increment", "booster", "epochs"]
    natural: bool


def library_of(estimator: Any) -> str:
    libraries = (kind.__module__.partition(".")[0] for kind in type(estimator).__mro__)
    return next((each for each in libraries if each in _BOOSTER_ARGUMENTS), "")


def growth_of(estimator: Any) -> Growth | None:
    prefix = ""
    if type(estimator) is Pipeline:
        prefix, estimator = f"{estimator.steps[-1][0]}__", estimator[-1]
    params = estimator.get_params(deep=False)
    count = next((name for name in ("n_estimators", "max_iter") if name in params), None)
    parameter = count and prefix + count
    if count and library_of(estimator):
        return Growth(parameter, "booster", True)
    if hasattr(estimator, "partial_fit") and params.get("early_stopping") is not True:
        return Growth(parameter, "epochs", count is not None)
    if count and "warm_start" in params:
        is_ensemble = count == "n_estimators" or hasattr(estimator, "staged_predict")
        return Growth(parameter, "total" if is_ensemble else "increment", is_ensemble)
    return None


def grow(
    growth: Growth, estimator: Any, done: int, total: int, x: Any, y: Any, **arguments: Any
) -> None:
    """Train an estimator that has had `done` iterations until it has had `total`."""
    count = (growth.parameter or "").rpartition("__")[2]
    if growth.style == "epochs":
        for _ in range(total - done):
            estimator.partial_fit(x, y, **arguments)
        return
    arguments.pop("classes", None)
    if growth.style == "booster" and done:
        booster = estimator.booster_ if hasattr(estimator, "booster_") else estimator.get_booster()
        arguments[_BOOSTER_ARGUMENTS[library_of(estimator)]] = booster
    if growth.style != "booster":
        estimator.set_params(warm_start=True)
    estimator.set_params(**{count: total if growth.style == "total" else total - done})
    estimator.fit(x, y, **arguments)
