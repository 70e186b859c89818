"""The best constant answer for a metric, which any useful model must beat."""

import math
from copy import copy
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.scoring import QUICK_FORMULAS, Metric, Predictions
from prefect_hpo.data.splits import Rows, thinned

MOST_ROWS = 2000
MOST_CLASSES = 30
QUANTILES = np.linspace(0, 1, 41)


def dummy_predictions(metric: Metric, train: Rows, scored: Rows) -> Predictions:
    """The best of the constants that `train` suggests, on the `scored` rows.

    Those are its class frequencies, or its mean and median. A metric with costs of its own may
    favour another: one class for every row, or a quantile.
    """
    data, target = metric.dataset, metric.dataset.target
    weights = None if data.weights is None else data.weights[train]
    truth, labels = target.values[train], target.labels
    codes = None if labels is None else np.unique(truth)

    def fitted(dummy: Any) -> Any:
        dummy.fit(truth, truth, sample_weight=weights)
        if codes is not None:
            dummy.classes_ = labels[codes]
        return dummy

    def on(rows: Rows, dummy: Any) -> Predictions:
        predictor = Predictor(data.schema, None, dummy, labels, codes)
        return metric.predictions(predictor, rows, encoded=rows)

    if labels is None:
        dummies = [fitted(DummyRegressor(strategy=each)) for each in ("mean", "median")]
    else:
        dummies = [fitted(DummyClassifier(strategy="prior"))]
    if not (metric.named and metric.name in QUICK_FORMULAS[target.task]):
        sample = thinned(train, MOST_ROWS)
        others = _other_constants(dummies[0], target.values[sample])
        dummies.append(max(others, key=lambda each: _score(on(sample, each))))
    constants = [on(scored, each) for each in dummies]
    return max(constants, key=_score) if len(constants) > 1 else constants[0]


def _other_constants(usual: Any, truth: Any) -> list[Any]:
    def changed(**attributes: Any) -> Any:
        other = copy(usual)
        vars(other).update(attributes)
        return other

    if isinstance(usual, DummyRegressor):
        values = np.unique(np.quantile(truth, QUANTILES))
        return [changed(constant_=np.array([[value]])) for value in values]
    places, commonest = np.arange(len(usual.classes_)), np.argsort(-usual.class_prior_)
    return [changed(class_prior_=1.0 * (places == each)) for each in commonest[:MOST_CLASSES]]


def _score(predictions: Predictions) -> float:
    try:
        score = predictions.score_of()
    except (ValueError, ArithmeticError):
        return -math.inf  # Such as a deviance, for a constant of 0.
    return score if math.isfinite(score) else -math.inf
