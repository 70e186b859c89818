"""The private names by which estimators describe their parameters, which no public one does."""

from functools import cache
from typing import Any


def declared_types(estimator: Any, name: str) -> set[type]:
    """The types of the ranges that scikit-learn allows for a parameter."""
    allowed = getattr(estimator, "_parameter_constraints", {}).get(name, ())
    return {each.type for each in allowed if hasattr(each, "right")}


@cache
def lightgbm_spellings() -> dict[str, list[str]]:
    """For each name that LightGBM knows, all the names of that parameter, the main one first."""
    from lightgbm.basic import _ConfigAliases

    groups = _ConfigAliases._get_all_param_aliases().values()
    return {name: names for names in groups for name in names}
