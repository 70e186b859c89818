"""Brings a study's weights, groups, times and positive class to every part of an estimator."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.feature_selection import RFECV
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.positive import for_class
from prefect_hpo.data.sklearn_private import open_requests, rebuilt, score_function
from prefect_hpo.data.splits import Folds, Rows, Split
from prefect_hpo.study.estimators import offers, parts_of

WEIGHTS, GROUPS = "sample_weight", "groups"
USUAL_FOLDS = 5
_BAGGING = (BaggingClassifier, BaggingRegressor)


@contextmanager
def in_roles(estimator: Any, data: Dataset, rows: Rows, classes: Any = None) -> Iterator[None]:
    """Readies an estimator to be fitted on these rows, or says which role cannot reach it.

    `classes` are the labels as the estimator gets them, if not as the user wrote them.
    """
    with ExitStack() as undo:
        if data.target.chosen is not None:
            labels = data.target.labels if classes is None else classes
            _name_positive(estimator, labels[data.target.chosen].item(), data.target.chosen == 1)
        if data.groups is not None or data.times is not None:
            for wrapper in _cross_validating(estimator):
                undo.callback(setattr, wrapper, "cv", wrapper.cv)  # Row numbers are not for saving.
                wrapper.cv = _inner_cuts(wrapper, data, rows)
        given = {WEIGHTS: data.weights, GROUPS: data.groups}
        roles = [name for name, values in given.items() if values is not None]
        if any(_needs_routing(estimator, name) for name in roles):
            undo.enter_context(sklearn.config_context(enable_metadata_routing=True))
            for name in roles:
                _request(estimator, name)
        if data.weights is not None:
            _require_weights(estimator, data, rows)
        yield


def fit_arguments(estimator: Any, data: Dataset, rows: Rows) -> dict[str, Any]:
    """The weights and groups that this estimator's `fit` takes, inside `in_roles`."""
    given = {WEIGHTS: data.weights, GROUPS: data.group_values}
    given = {name: values[rows] for name, values in given.items() if values is not None}
    if given and is_routing() and hasattr(estimator, "get_metadata_routing"):
        return {n: given[n] for n in get_routing_for_object(estimator).consumes("fit", given)}
    prefix = ""
    while isinstance(estimator, Pipeline):
        prefix, estimator = f"{prefix}{estimator.steps[-1][0]}__", estimator[-1]
    return {prefix + name: given[name] for name in given if _takes(estimator, name)}


def is_routing() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def _takes(estimator: Any, name: str) -> bool:
    names = [name, "fit_params", "params", "kwargs"] if name == WEIGHTS else [name]
    return any(has_fit_parameter(estimator, each) for each in names)


def _is_sklearns(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.")


def _predictors(estimator: Any) -> Iterator[Any]:
    """The estimator and those inside it that learn to predict, without Pipelines around them."""
    if isinstance(estimator, Pipeline):
        yield from _predictors(estimator[-1])
        return
    yield estimator
    # Bagging draws its rows by the weights, and what a user's own wrapper does is unknown.
    if _is_sklearns(estimator) and not isinstance(estimator, _BAGGING):
        for name, part in estimator.get_params().items():
            if "__" not in name and hasattr(part, "fit") and offers(part, "predict"):
                yield from _predictors(part)


def _needs_routing(estimator: Any, name: str) -> bool:
    """Whether this argument must pass through a wrapper that does not hand it on by itself."""
    outer, *inner = _predictors(estimator)
    if is_routing() or not inner:
        return is_routing()
    if name == GROUPS:
        return any(_takes(each, GROUPS) and not _is_sklearns(each) for each in inner)
    has_pipeline = any(isinstance(part, Pipeline) for part in parts_of(outer))
    return has_pipeline or not has_fit_parameter(outer, WEIGHTS)


def _request(estimator: Any, name: str) -> None:
    """Requests an argument for the parts that predict and no other, where the user has not."""
    predictors = {id(each) for each in _predictors(estimator)}
    for part in parts_of(estimator):
        wanted = {name: id(part) in predictors or isinstance(part, Pipeline)}
        for method in open_requests(part, name):
            if request := getattr(part, f"set_{method}_request", None):
                request(**wanted)
        if name == WEIGHTS and score_function(scorer := _scorer_of(part)):
            part.scoring = rebuilt(scorer).set_score_request(**wanted)


def _require_weights(estimator: Any, data: Dataset, rows: Rows) -> None:
    deaf = [each for each in _predictors(estimator) if not _takes(each, WEIGHTS)]
    if deaf or not any(name.endswith(WEIGHTS) for name in fit_arguments(estimator, data, rows)):
        name = type(next(iter(deaf), estimator)).__name__
        raise InputError(f"{name} takes no weights. Remove it, or data.weight.")


def _scorer_of(wrapper: Any) -> Any:
    scoring = getattr(wrapper, "scoring", None)
    if scoring is None and isinstance(wrapper, RFECV):  # It makes these itself, out of reach.
        scoring = "accuracy" if is_classifier(wrapper) else "r2"
    is_scorer = hasattr(wrapper, "cv") and (isinstance(scoring, str) or callable(scoring))
    return get_scorer(scoring) if is_scorer else None


def _name_positive(estimator: Any, label: Any, is_last: bool) -> None:
    for part in parts_of(estimator):
        if scorer := _scorer_of(part):
            part.scoring = for_class(scorer, label, is_last=is_last)
        if (own := part.get_params(deep=False).get("pos_label", label)) is None:
            part.set_params(pos_label=label)
        elif own != label:
            name = type(part).__name__
            raise InputError(f"{name} has pos_label={own!r}, unlike data.positive. Remove one.")


def _cross_validating(estimator: Any) -> list[Any]:
    """The parts that choose or calibrate on folds of their own."""

    def has_folds(part: Any) -> bool:
        cv = part.get_params(deep=False).get("cv", "none")
        is_count = _is_sklearns(part) and isinstance(cv, int | float | None)
        is_model = offers(part, "predict") or hasattr(part, "estimator")
        return hasattr(cv, "get_n_splits") or (is_count and is_model)

    parts = list(parts_of(estimator))
    for outer in (each for each in parts if has_folds(each) or isinstance(each, _BAGGING)):
        for inner in filter(has_folds, list(parts_of(outer))[1:]):
            raise InputError(
                f"{type(inner).__name__} cuts its own folds inside {type(outer).__name__}, where "
                "data.group and data.time cannot reach. Remove one of the two, or that setting."
            )
    return [part for part in parts if has_folds(part)]


def _inner_cuts(wrapper: Any, data: Dataset, rows: Rows) -> list[tuple[Rows, Rows]]:
    name = type(wrapper).__name__
    if data.times is not None and isinstance(wrapper, StackingClassifier | StackingRegressor):
        raise InputError(
            f"{name} predicts early rows from later ones, which data.time rules out. Use a voting "
            "estimator, or remove data.time."
        )
    cv = wrapper.cv if isinstance(wrapper.cv, int) or hasattr(wrapper.cv, "split") else USUAL_FOLDS
    units = np.arange(len(data), dtype=np.uint64) if data.groups is None else data.groups
    places = np.empty(len(data), dtype=int)
    places[rows] = np.arange(len(rows))
    try:
        folds = Folds(data, Split(rows, rows[:0], units, data.gap), cv, seed=0)
    except InputError as error:
        raise InputError(f"The cv of {name}: {error}") from None
    return [(places[train], places[scored]) for train, scored in folds]
