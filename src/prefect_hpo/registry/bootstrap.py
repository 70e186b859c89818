"""How far a holdout score can be trusted: a bootstrap over rows, groups or time blocks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.scoring import Predictions
from prefect_hpo.data.splits import Rows

RESAMPLES = 200
MOST_RESAMPLED_ROWS = 5000
LEAST_RESAMPLED_UNITS = 20
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A score, or a difference of scores, with its value in each resample of `units` units."""

    value: float
    resampled: Any
    units: int

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resampled - other.resampled, self.units)

    @property
    def _usable(self) -> Any:
        return self.resampled[np.isfinite(self.resampled)]

    def interval(self) -> tuple[float, float] | None:
        """Percentiles, which stay within the metric's range, widened where units are few."""
        if self.units < 2 or len(self._usable) < 2:
            return None
        tail = stats.norm.cdf(-self._spreads((1 + CONFIDENCE) / 2))
        low, high = np.quantile(self._usable, [tail, 1 - tail])
        return min(float(low), self.value), max(float(high), self.value)

    def lower_bound(self, confidence: float = (1 + CONFIDENCE) / 2) -> float:
        """One-sided, from the standard error, since percentiles cannot reach far into a tail."""
        if self.units < 2 or len(self._usable) < 2:
            return -math.inf
        return self.value - self._spreads(confidence) * float(self._usable.std(ddof=1))

    def _spreads(self, confidence: float) -> float:
        return float(stats.t.ppf(confidence, self.units - 1)) / math.sqrt(1 - 1 / self.units)


class Bootstrap:
    """Scores every model on the same resamples of `rows`, so that differences are paired."""

    def __init__(self, dataset: Dataset, units: Any, rows: Rows) -> None:
        units = units[rows] if dataset.times is None else _time_blocks(dataset.times[rows])
        _, inverse, sizes = np.unique(units, return_inverse=True, return_counts=True)
        self._order, self._sizes = np.argsort(inverse, kind="stable"), sizes
        self._starts = np.cumsum(sizes) - sizes
        # A large holdout is resampled m out of n, and its spread scaled back.
        affordable = max(len(sizes) * MOST_RESAMPLED_ROWS // len(rows), LEAST_RESAMPLED_UNITS)
        self._drawn = min(len(sizes), affordable)

    def estimate(self, predictions: Predictions) -> Estimate:
        rng, value = np.random.default_rng(0), predictions.score()
        scores = np.array([self._score(predictions, rng) for _ in range(RESAMPLES)])
        scale = math.sqrt(self._drawn / len(self._sizes))
        return Estimate(value, value + scale * (scores - value), len(self._sizes))

    def _score(self, predictions: Predictions, rng: np.random.Generator) -> float:
        drawn = rng.integers(len(self._sizes), size=self._drawn)
        sizes = self._sizes[drawn]
        offsets = np.repeat(self._starts[drawn] - (np.cumsum(sizes) - sizes), sizes)
        try:
            return predictions.score(self._order[offsets + np.arange(sizes.sum())])
        except ValueError:
            return math.nan  # The resample lacks a class that the metric needs.


def _time_blocks(times: Any) -> Any:
    """About the cube root of the row count in blocks, long enough to be nearly independent."""
    count = max(round(2 * len(times) ** (1 / 3)), 2)
    return np.searchsorted(np.sort(times), times) * count // len(times)
