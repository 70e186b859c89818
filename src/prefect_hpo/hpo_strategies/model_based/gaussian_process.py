"""Gaussian process regression with a Matérn 5/2 kernel and a length scale for each parameter.

scikit-learn's regressor builds an array of rows² times parameters for each gradient, and takes
no priors. This one needs rows² alone, which is what lets it refit for every suggestion.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.surrogate import LEAST_STD, Observations

LEAST_NOISE = 1e-6
MOST_EVALUATIONS = 35
USUAL_LENGTH = 0.5


@dataclass(frozen=True)
class Kernel:
    """`lengths` has an entry for each feature; `signal` and `noise` are variances."""

    lengths: Floats
    signal: float
    noise: float

    def with_slope(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """The covariances, and -2 times their derivatives by the squared scaled distance."""
        distance = cdist(left * (5**0.5 / self.lengths), right * (5**0.5 / self.lengths))
        decay = self.signal * np.exp(-distance)
        linear = (1 + distance) * decay
        return linear + distance * distance * decay / 3, linear * (5 / 3)

    def __call__(self, left: Floats, right: Floats) -> Floats:
        return self.with_slope(left, right)[0]


class GaussianProcess:
    """The posterior under a kernel, around the constant mean that fits the targets best."""

    def __init__(self, kernel: Kernel, seen: Observations) -> None:
        self.kernel = kernel
        noise = np.full(len(seen.targets), kernel.noise)
        self._condition(seen.features, seen.targets, noise)
        self._held_out = seen.targets - self._solved / (self._whiten**2).sum(axis=0)
        if len(seen.pending):
            # A pending trial is taken to be known exactly, and to bring no improvement.
            believed = np.maximum(self.predict(seen.pending)[0], seen.targets.min())
            self._condition(
                np.concatenate([seen.features, seen.pending]),
                np.concatenate([seen.targets, believed]),
                np.append(noise, np.full(len(believed), LEAST_NOISE)),
            )

    def _condition(self, features: Floats, targets: Floats, noise: Floats) -> None:
        factor = cholesky(self.kernel(features, features) + np.diag(noise), lower=True)
        self._features = features
        self._whiten = lapack.dtrtri(factor, lower=True)[0]
        self._mean, self._solved = _mean_and_solution(factor, targets)

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        covariance = self.kernel(features, self._features)
        whitened = covariance @ self._whiten.T
        variance = self.kernel.signal - np.einsum("ij,ij->i", whitened, whitened)
        return self._mean + covariance @ self._solved, np.sqrt(variance.clip(LEAST_STD**2))

    def held_out(self) -> Floats:
        return np.asarray(self._held_out)


def _mean_and_solution(factor: Floats, targets: Floats) -> tuple[float, Floats]:
    both = np.column_stack([targets, np.ones(len(targets))])
    solved, ones = cho_solve((factor, True), both, check_finite=False).T
    mean = float(solved.sum() / ones.sum())
    return mean, solved - mean * ones


def _kernel(logs: Floats, owners: NDArray[np.intp]) -> Kernel:
    values = np.exp(logs)
    return Kernel(values[owners], values[-2], values[-1])


def negative_log_likelihood(
    logs: Floats, features: Floats, targets: Floats, owners: NDArray[np.intp]
) -> tuple[float, Floats]:
    """Up to a constant, with its gradient by the logs of the lengths, the signal and the noise."""
    kernel = _kernel(logs, owners)
    covariance, slope = kernel.with_slope(features, features)
    noisy = covariance + kernel.noise * np.eye(len(targets))
    factor = cholesky(noisy, lower=True, check_finite=False)
    mean, solved = _mean_and_solution(factor, targets)
    whiten = lapack.dtrtri(factor, lower=True)[0]
    excess = whiten.T @ whiten - np.outer(solved, solved)
    pull, scaled = excess * slope, features / kernel.lengths
    by_feature = pull.sum(axis=0) @ scaled**2 - (scaled * (pull @ scaled)).sum(axis=0)
    by_variance = [np.vdot(excess, covariance) / 2, kernel.noise * excess.trace() / 2]
    value = (targets - mean) @ solved / 2 + np.log(factor.diagonal()).sum()
    return float(value), np.append(np.bincount(owners, by_feature), by_variance)


def fit_kernel(features: Floats, targets: Floats, owners: NDArray[np.intp]) -> Kernel:
    """The most probable kernel for standardised targets, under log-normal priors."""
    count = int(owners[-1]) + 1
    # Points lie further apart in more dimensions, so the expected length grows with them.
    centre = np.log([*[USUAL_LENGTH * count**0.5] * count, 1.0, 1e-3])
    spread = np.array([*[1.0] * count, 1.0, 3.0])
    bounds = np.log([*[(0.02, 50.0)] * count, (0.02, 100.0), (LEAST_NOISE, 2.0)])

    def objective(scores: Floats) -> tuple[float, Floats]:
        logs = centre + spread * scores
        value, gradient = negative_log_likelihood(logs, features, targets, owners)
        return value + float(scores @ scores) / 2, gradient * spread + scores

    found = minimize(
        objective,
        np.zeros(len(centre)),
        jac=True,
        method="L-BFGS-B",
        bounds=(bounds - centre[:, None]) / spread[:, None],
        options={"maxfun": MOST_EVALUATIONS, "ftol": 1e-7, "gtol": 0.05},
    )
    return _kernel(centre + spread * found.x, owners)
