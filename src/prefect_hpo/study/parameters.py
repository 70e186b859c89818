"""Which parameters an estimator has, and whether a range of one is of whole numbers."""

import inspect
import re
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.study.estimators import library_of
from prefect_hpo.study.libraries_private import declared_intervals, lightgbm_spellings

# Those of XGBoost's parameters that its estimators take only as keywords.
_XGBOOST_KEYWORDS = (
    *("eta", "alpha", "lambda", "min_split_loss", "tweedie_variance_power", "huber_slope"),
    *("quantile_alpha", "rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type"),
)
# LightGBM and CatBoost declare no types. These are their counts, and all else is a fraction.
_COUNTS = re.compile(
    r"(num|n)_|min_(data|child_samples|samples)|one_hot|od_wait|early_stopping_round|max_(?!delta)"
    r"|(.*_)?(depth|iterations|count|freq|seed|state|k|period|trees|block|complexity|level)$"
)


def _owner(estimator: Any, name: str) -> tuple[Any, str]:
    """The estimator that has this parameter, perhaps inside the given one, and its name there."""
    path, _, own = name.rpartition("__")
    owner = estimator.get_params().get(path) if path else estimator
    return (owner if hasattr(owner, "get_params") else None), own


def _is_catboost(estimator: Any) -> bool:
    return any(kind.__module__.startswith("catboost.") for kind in type(estimator).__mro__)


def _keywords(estimator: Any) -> Collection[str]:
    """The parameters that `set_params` takes though `get_params` does not list them."""
    if _is_catboost(estimator):
        return inspect.signature(type(estimator)).parameters
    if library_of(estimator) == "lightgbm":
        return lightgbm_spellings()
    return _XGBOOST_KEYWORDS if library_of(estimator) else ()


def require_parameters(model: str, estimator: Any, searched: Collection[str]) -> None:
    """Refuses a name that the estimator lacks, or would take and then ignore."""
    listed = estimator.get_params()
    for name in searched:
        # A step that the space replaces has parameters that the present one may lack.
        if name in listed or any(name.startswith(f"{step}__") for step in searched):
            continue
        owner, own = _owner(estimator, name)
        prefix = name.removesuffix(own)
        if own not in (keywords := _keywords(owner)):
            raise unknown(
                f"parameter of {model}:", name, [*listed, *(prefix + k for k in keywords)]
            )
        if library_of(owner) == "lightgbm":
            main, *aliases = lightgbm_spellings()[own]
            rivals = [each for each in (main, *aliases) if listed.get(prefix + each) is not None]
            if rivals and own != main and main != "num_iterations":
                raise InputError(
                    f"LightGBM may ignore {own}, since its estimator also sets {rivals[0]}. "
                    f"Search {prefix}{main} in its place."
                )


def other_spellings(estimator: Any, name: str) -> list[str]:
    """The other names under which a space can set this parameter of the estimator."""
    owner, own = _owner(estimator, name)
    spellings = lightgbm_spellings().get(own, []) if library_of(owner) == "lightgbm" else []
    return [name.removesuffix(own) + each for each in spellings if each != own]


def takes_whole_numbers(estimator: Any, name: str, high: float) -> bool | None:
    """Whether a range up to `high` is of whole numbers, or `None` if the estimator does not say."""
    owner, own = _owner(estimator, name)
    if owner is None:
        return None
    if intervals := declared_intervals(owner, own):
        tops = [top for kind, top in intervals if kind is not Integral]
        if len(tops) == len(intervals):
            return False
        # A forest's max_features is a share up to 1, and a count above it.
        return not any(top is None or high <= top for top in tops)
    for kind in type(owner).__mro__:
        with suppress(KeyError, ValueError, TypeError):
            annotation = str(inspect.signature(kind).parameters[own].annotation)
            if len(types := set(re.findall(r"\b(?:int|float)\b", annotation))) == 1:
                return "int" in types
    if _is_catboost(owner) or library_of(owner):
        return bool(_COUNTS.match(own)) and high > 1
    default = owner.get_params(deep=False).get(own)
    return False if isinstance(default, Real) and not isinstance(default, Integral) else None
