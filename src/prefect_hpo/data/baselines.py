"""Dummy models, which ignore the features."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Rows


def dummy_predictions(metric: Metric, train: Rows, scored: Rows) -> Predictions:
    """The class frequencies, or the better of the mean and the median, learned on `train`."""
    data, target = metric.dataset, metric.dataset.target
    weights = None if data.weights is None else data.weights[train]
    truth = target.values[train]

    def predictions(dummy: Any) -> Predictions:
        dummy.fit(truth, truth, sample_weight=weights)
        codes = None if target.labels is None else np.unique(truth)
        predictor = Predictor(data.schema, False, None, dummy, target.labels, codes, coded=False)
        if codes is not None:
            dummy.classes_ = target.labels[codes]
        return metric.predictions(predictor, scored, encoded=scored)

    if target.labels is not None:
        return predictions(DummyClassifier(strategy="prior"))
    constants = [predictions(DummyRegressor(strategy=each)) for each in ("mean", "median")]
    return max(constants, key=Predictions.score)
