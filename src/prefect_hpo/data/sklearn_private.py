"""Every use of scikit-learn's private names, each with the reason that no public one serves.

Saved models load without this package, so nothing from here may stay on an estimator.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from typing import Any

from sklearn import get_config
from sklearn._config import _global_config
from sklearn.base import BaseEstimator
from sklearn.model_selection._search import BaseSearchCV

# `cross_validate` keeps weights from the scorer, and raises if its only fit fails.
from sklearn.model_selection._validation import _fit_and_score as fit_and_score
from sklearn.utils.validation import _check_method_params

__all__ = ["BaseSearchCV", "fit_and_score"]

Patch = AbstractContextManager[None]


def score_function(scorer: Any) -> Callable[..., float] | None:
    """The metric inside a scorer from `make_scorer`, which has no accessor for it."""
    return getattr(scorer, "_score_func", None)


def response_methods(scorer: Any) -> tuple[str, ...]:
    """The estimator's methods that a scorer from `make_scorer` tries, in order."""
    methods = getattr(scorer, "_response_method", ())
    return (methods,) if isinstance(methods, str) else tuple(methods)


def after_each_round(booster: BaseEstimator, stops: Callable[[], bool]) -> Patch:
    """Makes histogram boosting ask `stops`, in which it answers with its predictions on `X_val`.

    Those are running sums. A callable `scoring` applies all the trees again at each look, and
    made a trial 11% slower on 1,000 rows and 48% on 49,000; `warm_start`, 46% and 200%.
    """

    def check(*, raw_predictions_val: Any, **_: Any) -> bool:
        with _overriding(booster, "_raw_predict", lambda *_, **__: raw_predictions_val):
            return stops()

    return _overriding(booster, "_check_early_stopping_loss", check)


def after_each_epoch(network: BaseEstimator, call: Callable[[], None]) -> Patch:
    """Makes a network's `fit` run `call` after each epoch.

    `partial_fit` shuffles differently from the final fit, and made a trial a third slower.
    """
    own_check = network._update_no_improvement_count

    def check(*arguments: Any) -> None:
        own_check(*arguments)
        call()

    return _overriding(network, "_update_no_improvement_count", check)


@contextmanager
def _overriding(owner: object, method: str, replacement: Callable[..., Any]) -> Iterator[None]:
    setattr(owner, method, replacement)
    try:
        yield
    finally:
        delattr(owner, method)


def forget_optimizer(network: BaseEstimator) -> None:
    """Makes `partial_fit` take up a new learning rate, which `set_params` alone does not."""
    vars(network).pop("_optimizer", None)


# The rest are steps of `BaseSearchCV.fit`. Its hook, `_run_search`, can only have whole
# cross-validations run by joblib: it takes no scores from other workers, and prunes no trial.
check_refit = BaseSearchCV._check_refit_for_multimetric
format_results = BaseSearchCV._format_results
select_best_index = BaseSearchCV._select_best_index


def scorer_and_routes(search: BaseSearchCV, x: Any, params: dict[str, Any]) -> tuple[Any, Any]:
    """Checks a search's settings, and gives its scorer and `params` by who receives them."""
    search._validate_params()
    scorer, _ = search._get_scorers()
    return scorer, search._get_routed_params_for_fit(_check_method_params(x, params=params))


def unwrap_scorers(scorer: Any) -> Any:
    """The dict inside a scorer of several metrics, or else the scorer itself."""
    return getattr(scorer, "_scorers", scorer)


def keywords_of(scorer: Any) -> dict[str, Any]:
    """The arguments that a scorer from `make_scorer` gives its metric."""
    return dict(scorer._kwargs)


def rebuilt(scorer: Any, **keywords: Any) -> Any:
    """A copy of a scorer from `make_scorer`, with more arguments for its metric."""
    other = copy(scorer)
    other._kwargs = scorer._kwargs | keywords
    return other


def open_requests(estimator: Any, name: str) -> list[str]:
    """The methods that take this metadata, and for which nobody has said whether to route it."""
    try:
        request = estimator._get_metadata_request()
    except (AttributeError, ValueError):  # It only routes, as RFECV does.
        return []
    methods = ("fit", "partial_fit", "score")
    return [m for m in methods if getattr(request, m).requests.get(name, False) is None]


def changed_config() -> dict[str, Any]:
    """What this thread has changed in scikit-learn's configuration, whose defaults are private."""
    return {key: value for key, value in get_config().items() if value != _global_config[key]}
