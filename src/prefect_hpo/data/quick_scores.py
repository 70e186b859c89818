"""Common scorers without scikit-learn's input checks, which cost ten times their arithmetic.

For scoring many times over: each look at a learning curve, and each resample of a holdout.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def _area_under_curve(truth: Any, scores: Any) -> float:
    positive, scores = truth == 1, scores.reshape(len(truth), -1)[:, -1]
    negatives = np.sort(scores[~positive])
    if np.isnan(scores).any() or len(negatives) in (0, len(truth)):
        return np.nan
    below = sum(negatives.searchsorted(scores[positive], side).sum() for side in ("left", "right"))
    return float(below / (2 * len(negatives) * positive.sum()))


def _log_likelihood(truth: Any, chances: Any) -> float:
    least = np.finfo(chances.dtype).eps
    return float(np.log(chances[np.arange(len(truth)), truth].clip(least, 1 - least)).mean())


def _explained(truth: Any, guess: Any) -> float:
    if len(truth) < 2:
        return np.nan
    error = np.mean((guess - truth) ** 2)
    return float(1 - error / spread if (spread := truth.var()) else error == 0)


_ANY_CLASSES = {"accuracy": lambda t, g: np.mean(t == g), "neg_log_loss": _log_likelihood}
QUICK_FORMULAS: dict[str, dict[str, Callable[[Any, Any], Any]]] = {
    "binary": {**_ANY_CLASSES, "roc_auc": _area_under_curve},
    "multiclass": _ANY_CLASSES,
    "regression": {
        "neg_root_mean_squared_error": lambda t, g: -np.sqrt(np.mean((g - t) ** 2)),
        "neg_mean_squared_error": lambda t, g: -np.mean((g - t) ** 2),
        "neg_mean_absolute_error": lambda t, g: -np.mean(np.abs(g - t)),
        "r2": _explained,
    },
}
