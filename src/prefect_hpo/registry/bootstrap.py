"""How far a holdout score can be trusted: resampling over rows, groups or time blocks."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict

import numpy as np
from scipy import stats

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.scoring import Predictions
from prefect_hpo.data.splits import Rows

RESAMPLES = 200
MOST_RESAMPLED_ROWS = 5000
LEAST_RESAMPLED_UNITS = 20
LEAST_SHUFFLES = 20
LEAST_TIME_BLOCKS = 5
CONFIDENCE = 0.95


class CaseScores(Protocol):
    """How a model does on test cases, higher being better.

    Where each case has a loss of its own, this is minus their mean. A metric such as ROC AUC has
    no such loss, which is why the score of a whole sample is asked for.
    """

    def score(self) -> float:
        """The score on all the cases."""

    def score_of(self, sample: Any) -> float:
        """The score on the cases at these positions, which may repeat."""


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
        """The 95% interval, by percentiles so that it stays in range, wider if units are few."""
        if self.units < 2 or len(self._usable) < 2:
            return None
        tail = stats.norm.cdf(-self._spreads((1 + CONFIDENCE) / 2))
        low, high = np.quantile(self._usable, [tail, 1 - tail])
        return min(float(low), self.value), max(float(high), self.value)

    def error(self, confidence: float = (1 + CONFIDENCE) / 2) -> float:
        """A one-sided bound, by the standard error since percentiles reach no far tail."""
        if self.units < 2 or len(self._usable) < 2:
            return math.inf
        return self._spreads(confidence) * float(self._usable.std(ddof=1))

    @property
    def standard_error(self) -> float:
        return self.error(float(stats.norm.cdf(1)))

    def _spreads(self, confidence: float) -> float:
        return float(stats.t.ppf(confidence, self.units - 1)) / math.sqrt(1 - 1 / self.units)


class Rival(TypedDict):
    """Another model's score beside the challenger's, on the same cases and resamples.

    `lead` is the challenger's score less the rival's. Intervals are at 95%.
    """

    name: str
    rows: int
    score: float
    interval: tuple[float, float] | None
    lead: float
    lead_interval: tuple[float, float] | None


def rival(name: str, rows: int, ours: Estimate, theirs: Estimate) -> Rival:
    lead = ours - theirs
    return Rival(
        name=name,
        rows=rows,
        score=theirs.value,
        interval=theirs.interval(),
        lead=lead.value,
        lead_interval=lead.interval(),
    )


def independent_units(dataset: Dataset, units: Any, rows: Rows) -> Any:
    """A label for each of `rows`, shared by those whose errors may go together."""
    if dataset.times is None:
        return units[rows]
    blocks = _time_blocks(dataset.times[rows])
    has_fewer_groups = dataset.groups is not None and len(set(units[rows])) < len(set(blocks))
    return units[rows] if has_fewer_groups else blocks


def _time_blocks(times: Any) -> Any:
    """Twice the cube root of the row count in blocks, long enough to be nearly independent."""
    count = max(round(2 * len(times) ** (1 / 3)), 2)
    blocks = np.searchsorted(np.sort(times), times) * count // len(times)
    if len(np.unique(blocks)) >= LEAST_TIME_BLOCKS:
        return blocks
    # A few snapshots, such as months, say nothing of the spread between times. Cut them up.
    return np.argsort(np.argsort(times, kind="stable")) * count // len(times)


class Bootstrap:
    """Scores every model on the same resamples of `units`, so that differences are paired."""

    def __init__(self, units: Any) -> None:
        _, inverse, sizes = np.unique(units, return_inverse=True, return_counts=True)
        self.units = len(sizes)
        self._order, self._sizes = np.argsort(inverse, kind="stable"), sizes
        self._starts = np.cumsum(sizes) - sizes
        # A large holdout is resampled m out of n, and its spread scaled back.
        affordable = max(self.units * MOST_RESAMPLED_ROWS // len(units), LEAST_RESAMPLED_UNITS)
        self._drawn = min(self.units, affordable)

    def estimate(self, model: CaseScores) -> Estimate:
        """A model's score, with its value in each resample."""
        rng, value = np.random.default_rng(0), model.score()
        draws = (rng.integers(self.units, size=self._drawn) for _ in range(RESAMPLES))
        scores = np.array([_score(model, self._positions(drawn)) for drawn in draws])
        scale = math.sqrt(self._drawn / self.units)
        return Estimate(value, value + scale * (scores - value), self.units)

    def shuffled_scores(self, predictions: Predictions) -> Any:
        """What the outputs score when whole units are dealt to the wrong rows: luck alone."""
        rng, back = np.random.default_rng(0), np.argsort(self._order)
        affordable = RESAMPLES * MOST_RESAMPLED_ROWS // len(back)
        count = min(max(affordable, LEAST_SHUFFLES), RESAMPLES)
        orders = (self._positions(rng.permutation(self.units))[back] for _ in range(count))
        return np.array([predictions.reordered(order).score_of() for order in orders])

    def _positions(self, drawn: Any) -> Any:
        sizes = self._sizes[drawn]
        offsets = np.repeat(self._starts[drawn] - (np.cumsum(sizes) - sizes), sizes)
        return self._order[offsets + np.arange(sizes.sum())]


def _score(model: CaseScores, positions: Any) -> float:
    try:
        return model.score_of(positions)
    except ValueError:
        return math.nan  # The resample lacks a class that the metric needs.
