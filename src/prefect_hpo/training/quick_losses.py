"""The default metrics without scikit-learn's input checks, which outlast a few iterations."""

from typing import Any

import numpy as np

from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Rows
from prefect_hpo.training.watching import Respond


def _area_under_curve(positive: Any, scores: Any) -> float:
    negatives = np.sort(scores[~positive])
    below = sum(negatives.searchsorted(scores[positive], side).sum() for side in ("left", "right"))
    return float(below / (2 * len(negatives) * positive.sum()))


def loss_of(metric: Metric, predictor: Predictor, rows: Rows, respond: Respond) -> float:
    """The loss of the estimator's own outputs on these rows."""

    def answer(method: str) -> Any:
        return predictor.translate(method, respond(method))

    target = metric.dataset.target
    name = metric.name if metric.named and metric.dataset.weights is None else None
    truth = target.values[rows]
    if name == "neg_root_mean_squared_error" and target.labels is None:
        return float(np.sqrt(np.mean((answer("predict") - truth) ** 2)))
    if name == "neg_log_loss":
        chances = answer("predict_proba")
        least = np.finfo(chances.dtype).eps
        return -float(np.log(chances[np.arange(len(rows)), truth].clip(least, 1 - least)).mean())
    if name == "roc_auc" and target.task == "binary":
        method = next(each for each in metric.methods if predictor.offers(each))
        scores = answer(method).reshape(len(rows), -1)[:, -1]
        return np.nan if np.isnan(scores).any() else -_area_under_curve(truth == 1, scores)
    return -Predictions(metric, predictor, rows, answer).score()
