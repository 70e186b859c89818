"""Which parameters an estimator has, and whether a range of one is of whole numbers."""

import inspect
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.study.estimators import is_catboost, library_of
from prefect_hpo.study.libraries_private import declared_types, lightgbm_spellings

# Those of XGBoost's parameters that its estimators take only as keywords, and their other names.
_XGBOOST_SPELLINGS = [
    *(["learning_rate", "eta"], ["reg_alpha", "alpha"], ["reg_lambda", "lambda"]),
    *(["gamma", "min_split_loss"], ["tweedie_variance_power"], ["huber_slope"], ["quantile_alpha"]),
    *(["rate_drop"], ["skip_drop"], ["one_drop"], ["sample_type"], ["normalize_type"]),
]
# LightGBM and CatBoost declare no types. These are their counts, and all else is a fraction.
_COUNTS = re.compile(
    r"(num|n)_|min_(data|child_samples)|one_(hot|drop)|od_wait|early_stopping_round|max_(?!delta)"
    r"|(.*_)?(depth|iterations|count|cnt|freq|seed|state|k|period|trees|block|complexity|level)$"
)


def _owner(estimator: Any, name: str) -> tuple[Any, str]:
    """The estimator that has this parameter, perhaps inside the given one, and its name there."""
    path, _, own = name.rpartition("__")
    owner = estimator.get_params().get(path) if path else estimator
    return (owner if hasattr(owner, "get_params") else None), own


def _spellings(estimator: Any) -> Mapping[str, list[str]]:
    """Each keyword that `set_params` takes, with all its names. The first overrules the others."""
    library = library_of(estimator)
    if library == "lightgbm":
        return lightgbm_spellings()
    if is_catboost(estimator):
        return {name: [name] for name in inspect.signature(type(estimator)).parameters}
    return {name: names for names in _XGBOOST_SPELLINGS for name in names} if library else {}


def require_parameters(model: str, estimator: Any, searched: Collection[str]) -> None:
    """Refuses a name that the estimator lacks, or would take and then ignore."""
    listed = estimator.get_params()
    for name in searched:
        # A step that the space replaces has parameters that the present one may lack.
        if name in listed or any(name.startswith(f"{step}__") for step in searched):
            continue
        owner, own = _owner(estimator, name)
        prefix = name.removesuffix(own)
        if own not in (spellings := _spellings(owner)):
            known = [*listed, *(prefix + each for each in spellings)]
            raise unknown(f"parameter of {model}:", name, known)
        main = spellings[own][0]
        rivals = [each for each in spellings[own] if listed.get(prefix + each) is not None]
        if rivals and main not in (own, "num_iterations"):
            raise InputError(
                f"{model} may ignore {own}, since it also has {rivals[0]} set. Search "
                f"{prefix}{main} in its place."
            )


def other_spellings(estimator: Any, name: str) -> list[str]:
    """The other names under which a space can set this parameter of the estimator."""
    owner, own = _owner(estimator, name)
    return [name.removesuffix(own) + each for each in _spellings(owner).get(own, []) if each != own]


def takes_whole_numbers(estimator: Any, name: str, high: float) -> bool | None:
    """Whether a range up to `high` is of whole numbers, or `None` if the estimator does not say."""
    owner, own = _owner(estimator, name)
    if owner is None:
        return None
    if kinds := declared_types(owner, own):
        # A forest's max_features is a share up to 1, and a count above it.
        return Integral in kinds and (len(kinds) == 1 or high > 1)
    for kind in type(owner).__mro__:
        with suppress(KeyError, ValueError, TypeError):
            annotation = str(inspect.signature(kind).parameters[own].annotation)
            if len(types := set(re.findall(r"\b(?:int|float)\b", annotation))) == 1:
                return "int" in types
    if own in (spellings := _spellings(owner)):
        return bool(_COUNTS.match(spellings[own][0]))
    default = owner.get_params(deep=False).get(own)
    return False if isinstance(default, Real) and not isinstance(default, Integral) else None
