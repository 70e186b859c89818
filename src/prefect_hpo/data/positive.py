"""Makes a scorer score the class that a study names as positive."""

import inspect
from functools import partial, wraps
from typing import Any

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.sklearn_private import keywords_of, rebuilt, response_methods, score_function


def takes_positive(scorer: Any) -> bool:
    """Whether a scorer has a `pos_label`, and does not average over the classes."""
    function = score_function(scorer)
    is_averaged = function and keywords_of(scorer).get("average") in ("macro", "micro", "weighted")
    is_averaged = is_averaged and "predict" in response_methods(scorer)
    return "pos_label" in inspect.signature(function or scorer).parameters and not is_averaged


def for_class(scorer: Any, label: Any, *, is_last: bool) -> Any:
    """The scorer for this class, or an `InputError` if it might be for the other one.

    scikit-learn scores the class that `is_last` in sorted order, unless it is told otherwise.
    """
    function = score_function(scorer)
    name = getattr(function or scorer, "__name__", "The scorer")
    if function is None:
        if takes_positive(scorer):
            return wraps(scorer)(partial(scorer, pos_label=label))
    elif takes_positive(scorer):
        if (own := keywords_of(scorer).get("pos_label")) not in (None, label):
            raise InputError(f"{name} has pos_label={own!r}, unlike data.positive. Remove one.")
        return rebuilt(scorer, pos_label=label)
    else:
        is_sklearns = getattr(function, "__module__", "").startswith("sklearn.")
        treats_both_alike = is_sklearns and "likelihood_ratio" not in name
        if treats_both_alike or (
            is_last and (is_sklearns or "predict" not in response_methods(scorer))
        ):
            return scorer
    raise InputError(
        f"{name} has no argument `pos_label`, so data.positive cannot reach it. Give it one, or "
        "remove data.positive."
    )
