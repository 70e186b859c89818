"""What an estimator of the user's is made of, and what its settings say about its input."""

import math
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

MOST_HISTOGRAM_CATEGORIES = 255
MONOTONE = ("monotone_constraints", "monotone_constraint", "monotonic_cst")
_DECLARING = ("categorical_features", "categorical_feature", "cat_features", "text_features")
_BY_COLUMN = (
    *MONOTONE,
    *("interaction_constraints", "interaction_cst", "feature_weights", "feature_contri"),
    *("max_bin_by_feature", "feature_types", "ignored_features"),
)


def final_step(estimator: Any) -> Any:
    return estimator[-1] if type(estimator) is Pipeline else estimator


def offers(estimator: Any, method: str) -> bool:
    """Whether it will have this method. A stack shows none until its default last step is made."""
    last = final_step(estimator)
    is_stack = getattr(last, "final_estimator", "") is None
    return hasattr(type(last) if is_stack else estimator, method)


def library_of(estimator: Any) -> str:
    """The boosting library that an estimator comes from, or "" for any other."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(estimator).__mro__)
    return next((each for each in libraries if each in ("lightgbm", "xgboost")), "")


def is_catboost(estimator: Any) -> bool:
    return any(kind.__module__.startswith("catboost.") for kind in type(estimator).__mro__)


def unfitted_copy(estimator: Any) -> Any:
    """`clone`, which fails on CatBoost's lists, such as `cat_features`, and not on tuples."""
    if hasattr(estimator, "get_params") and any(map(is_catboost, parts_of(estimator))):
        for part in filter(is_catboost, parts_of(estimator := deepcopy(estimator))):
            lists = {name: tuple(v) for name, v in part.get_params().items() if isinstance(v, list)}
            part.set_params(**lists)
    return clone(estimator)


def unused_columns(fitted: Any, names: list[str]) -> list[str]:
    """The columns that a fitted Pipeline drops in its first step."""
    while isinstance(fitted, Pipeline):
        fitted = fitted[0]
    if not isinstance(fitted, ColumnTransformer) or fitted.remainder != "drop":
        return []
    left: Any = next((found for name, _, found in fitted.transformers_ if name == "remainder"), [])
    are_names = all(isinstance(each, str) for each in left)
    return list(left if are_names else np.array(names, dtype=object)[left])


def parts_of(estimator: Any) -> Iterator[Any]:
    """The estimator and all those inside it."""
    yield estimator
    for value in estimator.get_params().values():
        if hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type):
            yield value


def _sets(params: Mapping[str, Any], names: Iterable[str]) -> bool:
    return any(
        value is not None and not (isinstance(value, str) and value in ("auto", "from_dtype"))
        for name, value in params.items()
        if name.rpartition("__")[2] in names
    )


def declares_categories(estimator: Any) -> bool:
    """Whether its settings say which columns are categories, so that it encodes them itself."""
    return _sets(estimator.get_params(), _DECLARING)


def refers_to_columns(params: Mapping[str, Any]) -> bool:
    """Whether any of these settings names columns, or counts them."""
    return _sets(params, _BY_COLUMN)


def most_own_categories(estimator: Any) -> float:
    """The most categories that a pandas categorical may have for the estimator to take it."""
    params = estimator.get_params(deep=False)
    if library_of(estimator) == "lightgbm" or params.get("enable_categorical") is True:
        return math.inf
    is_by_type = str(params.get("categorical_features")) == "from_dtype"
    return MOST_HISTOGRAM_CATEGORIES if is_by_type else 0
