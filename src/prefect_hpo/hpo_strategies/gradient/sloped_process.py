"""A Gaussian process that is conditioned on slopes as well as values."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.gaussian_process import Kernel
from prefect_hpo.hpo_strategies.model_based.surrogate import LEAST_STD

LENGTHS = (0.15, 0.3, 0.6, 1.2, 2.4)
NOISES = (1e-8, 1e-4, 1e-2)
MOST_STRETCH = 10.0


@dataclass(frozen=True)
class Readings:
    """Each reading is the value at its row of `features` or, if its axis is not -1, a slope."""

    features: Floats
    axes: np.ndarray
    targets: Floats

    @classmethod
    def of(cls, features: Floats, values: Floats, slopes: Floats) -> "Readings":
        """`slopes` has the shape of `features`, with NaN where none is known."""
        rows, axes = np.nonzero(~np.isnan(slopes))
        return cls(
            np.concatenate([features, features[rows]]),
            np.append(np.full(len(values), -1), axes),
            np.append(values, slopes[rows, axes]),
        )


def covariance(lengths: Floats, left: Readings, right: Readings) -> Floats:
    """Under a Matérn 5/2 kernel of unit variance, which can be differentiated on both sides."""

    def along(own: Readings, other: Readings) -> Floats:
        mine = own.features[np.arange(len(own.axes)), own.axes]
        return np.asarray((mine - other.features[:, own.axes]).T / lengths[own.axes, None] ** 2)

    value, slope = Kernel(lengths, 1.0, 0.0).with_slope(left.features, right.features)
    to_right = along(right, left).T
    from_values = np.where(right.axes < 0, value, -slope * to_right)
    if (left.axes < 0).all():
        return from_values
    to_left = along(left, right)
    bend = 25 / 3 * np.exp(-(5**0.5) * cdist(left.features / lengths, right.features / lengths))
    same = (left.axes[:, None] == right.axes) / lengths[right.axes] ** 2
    both = slope * same + bend * to_left * to_right
    from_slopes = np.where(right.axes < 0, -slope * to_left, both)
    return np.where(left.axes[:, None] < 0, from_values, from_slopes)


class SlopedProcess:
    """The posterior around a mean of zero, with the signal variance that fits best."""

    def __init__(self, seen: Readings, lengths: Floats, noise: float) -> None:
        self.seen, self.lengths, self.noise = seen, lengths, noise
        matrix = covariance(lengths, seen, seen)
        self._factor = cholesky(matrix + noise * np.diag(matrix.diagonal()), lower=True)
        self._whitened = solve_triangular(self._factor, seen.targets, lower=True)
        self.signal = float(np.mean(self._whitened**2))
        self.surprise = (
            len(matrix) * np.log(self.signal) / 2 + np.log(self._factor.diagonal()).sum()
        )

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        asked = Readings(features, np.full(len(features), -1), np.empty(0))
        between = covariance(self.lengths, asked, self.seen)
        whitened = solve_triangular(self._factor, between.T, lower=True, check_finite=False)
        variance = self.signal * (1 - (whitened**2).sum(axis=0))
        return self._whitened @ whitened, np.sqrt(variance.clip(LEAST_STD**2))


def fit_sloped_process(seen: Readings) -> SlopedProcess:
    """The likeliest of a few kernels. Lengths are shorter where slopes are steeper."""
    width, is_slope = seen.features.shape[1], seen.axes >= 0
    counts = np.bincount(seen.axes[is_slope], minlength=width)
    squares = np.bincount(seen.axes[is_slope], seen.targets[is_slope] ** 2, width)
    usual = squares.sum() / max(counts.sum(), 1) or 1.0
    # The usual slope counts as one more reading, so that a few flat ones rule nothing out.
    stretch = np.sqrt(usual * (counts + 1) / (squares + usual)).clip(max=MOST_STRETCH)
    fits = (SlopedProcess(seen, stretch * each, noise) for each, noise in product(LENGTHS, NOISES))
    return min(fits, key=lambda process: process.surprise)
