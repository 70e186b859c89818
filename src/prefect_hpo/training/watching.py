"""Looks at a model's predictions while it trains, and can end the fit early.

At each count the predictions are those of a plain fit with that many iterations.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn import ensemble
from sklearn.base import BaseEstimator, is_classifier
from sklearn.neural_network import MLPClassifier, MLPRegressor

from prefect_hpo.data.sklearn_private import after_each_epoch, after_each_round
from prefect_hpo.study.estimators import library_of

# From this size, early_stopping="auto" takes rows out of the training set.
OWN_STOPPING_ROWS = 10_000

Respond = Callable[[str], Any]


@dataclass(frozen=True)
class Watch:
    """A check on a fit: at each of `counts`, `look` gets the outputs on `rows` and may stop it."""

    rows: Any
    counts: Collection[int]
    look: Callable[[int, Respond], bool]

    def stops(self, count: int, respond: Respond) -> bool:
        return count in self.counts and self.look(count, respond)

    def answers_of(self, estimator: BaseEstimator) -> Respond:
        return lambda method: getattr(estimator, method)(self.rows)


Watcher = Callable[..., None]


def _histogram_boosting(estimator: Any, x: Any, y: Any, watch: Watch, **weights: Any) -> None:
    estimator.set_params(early_stopping=True, scoring="loss")
    answers = watch.answers_of(estimator)
    unread = np.full(len(watch.rows), y[0])
    with after_each_round(estimator, lambda: watch.stops(estimator.n_iter_, answers)):
        estimator.fit(x, y, X_val=watch.rows, y_val=unread, **weights)


def _network(estimator: Any, x: Any, y: Any, watch: Watch, **weights: Any) -> None:
    def check() -> None:
        if watch.stops(estimator.n_iter_, watch.answers_of(estimator)):
            raise StopIteration

    with after_each_epoch(estimator, check):
        try:
            estimator.fit(x, y, **weights)
        except StopIteration:
            return
    for count in sorted(watch.counts):
        # It converged, so a higher limit gives the same network.
        if count > estimator.n_iter_ and watch.stops(count, watch.answers_of(estimator)):
            return


def watch_warm_starts(estimator: Any, x: Any, y: Any, watch: Watch, **weights: Any) -> None:
    for count in sorted(watch.counts):
        estimator.set_params(warm_start=True, n_estimators=count).fit(x, y, **weights)
        if watch.stops(count, watch.answers_of(estimator)):
            return


def _booster_answers(estimator: Any, y: Any, predict: Callable[[], Any]) -> Respond:
    def respond(method: str) -> Any:
        output = predict()
        if not is_classifier(estimator):
            return output
        if method == "decision_function":
            return logit(output) if output.ndim == 1 else np.log(output)
        output = np.column_stack([1 - output, output]) if output.ndim == 1 else output
        return output if method == "predict_proba" else np.unique(y)[output.argmax(axis=1)]

    return respond


def _lightgbm(estimator: Any, x: Any, y: Any, watch: Watch, **weights: Any) -> None:
    from lightgbm import EarlyStopException

    def check(state: Any) -> None:
        answers = _booster_answers(estimator, y, lambda: state.model.predict(watch.rows))
        if watch.stops(state.iteration + 1, answers):
            raise EarlyStopException(state.iteration, [])

    estimator.fit(x, y, callbacks=[check], **weights)


def _xgboost(estimator: Any, x: Any, y: Any, watch: Watch, **weights: Any) -> None:
    from xgboost.callback import TrainingCallback

    class Check(TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            predict = partial(model.inplace_predict, watch.rows, missing=estimator.missing)
            return watch.stops(epoch + 1, _booster_answers(estimator, y, predict))

    estimator.set_params(callbacks=[Check()]).fit(x, y, **weights)


def watcher_of(estimator: BaseEstimator, rows: int, searched: Collection[str]) -> Watcher | None:
    """How to fit under a watch, or `None` if its settings, given or searched, rule that out."""
    kind, params = type(estimator), estimator.get_params(deep=False)

    def always(name: str, *values: Any) -> bool:
        return name not in searched and params.get(name) in values

    if kind in (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor):
        plain = always("early_stopping", False, "auto" if rows <= OWN_STOPPING_ROWS else False)
        return _histogram_boosting if plain and always("verbose", 0, 1) else None
    if kind in (MLPClassifier, MLPRegressor):
        plain = always("early_stopping", False) and always("solver", "adam", "sgd")
        return _network if plain else None
    if kind in (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor):
        return watch_warm_starts if always("n_iter_no_change", None) else None
    objectives = (None, "binary:logistic", "reg:squarederror")
    if (
        kind.__name__.endswith(("BMClassifier", "BMRegressor", "GBClassifier", "GBRegressor"))
        and (always("objective", *objectives) or not is_classifier(estimator))
        and always("booster", None, "gbtree")
        and always("callbacks", None)
    ):
        return {"lightgbm": _lightgbm, "xgboost": _xgboost}.get(library_of(estimator))
    return None
