"""Counts of how the winner did on the holdout. No single row is kept."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.splits import Rows

MOST_ROWS = 10_000
MOST_CLASSES = 12
CALIBRATION_BINS = 10
ROWS_PER_BIN = 15
RESIDUAL_BINS = 24


@dataclass(frozen=True)
class Confusion:
    """`counts[actual, predicted]`. Each calibration point is a mean claim, and the share true."""

    labels: list[str]
    counts: Any
    calibration: Any
    positive: str | None


@dataclass(frozen=True)
class Residuals:
    """`counts[predicted, residual]` between the edges. Outliers count in the outermost cells."""

    counts: Any
    predicted_edges: Any
    residual_edges: Any


def count_errors(metric: Metric, predictor: Predictor, holdout: Rows) -> Confusion | Residuals:
    rows = np.sort(np.random.default_rng(0).permutation(holdout)[:MOST_ROWS])
    target, respond = metric.dataset.target, metric.predictions(predictor, rows).respond
    truth, predicted = target.values[rows], respond("predict")
    if target.labels is None:
        return residuals(truth, predicted)
    claims = respond("predict_proba") if predictor.offers("predict_proba") else None
    codes = np.searchsorted(target.labels, predicted)
    return confusion(list(map(str, target.labels)), truth, codes, claims, target.positive)


def confusion(
    labels: list[str], truth: Any, predicted: Any, probabilities: Any, positive: int
) -> Confusion:
    is_binary, calibration = len(labels) == 2, None
    if probabilities is not None:
        claimed = np.full(len(truth), positive) if is_binary else probabilities.argmax(axis=1)
        calibration = _calibration(probabilities[np.arange(len(truth)), claimed], truth == claimed)
    sizes, places = np.bincount(truth, minlength=len(labels)), np.arange(len(labels))
    names = labels
    if len(labels) > MOST_CLASSES:
        kept = np.sort(np.argsort(-sizes, kind="stable")[: MOST_CLASSES - 1])
        places = np.full(len(labels), len(kept))
        places[kept] = np.arange(len(kept))
        names = [*(labels[code] for code in kept), f"{len(labels) - len(kept)} others, as one"]
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (places[truth], places[predicted]), 1)
    return Confusion(names, counts, calibration, labels[positive] if is_binary else None)


def _calibration(claims: Any, came_true: Any) -> Any:
    """Bins of equal size, so that no point stands for a single row."""
    from sklearn.calibration import calibration_curve

    bins = min(max(len(claims) // ROWS_PER_BIN, 1), CALIBRATION_BINS)
    shares, means = calibration_curve(
        came_true, claims.clip(0, 1), pos_label=True, n_bins=bins, strategy="quantile"
    )
    return np.column_stack([means, shares])


def residuals(truth: Any, predicted: Any) -> Residuals:
    errors = truth - predicted
    low, high = np.quantile(predicted, [0.005, 0.995])
    reach = np.quantile(abs(errors), 0.99) or 1.0
    bins = int(np.clip(np.sqrt(len(truth)), 8, RESIDUAL_BINS)) | 1
    clipped = predicted.clip(low, high), errors.clip(-reach, reach)
    return Residuals(*np.histogram2d(*clipped, bins, [(low, high), (-reach, reach)]))
