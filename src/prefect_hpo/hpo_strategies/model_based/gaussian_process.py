"""Gaussian process regression with a Matérn 5/2 kernel and a length scale for each parameter.

scikit-learn's regressor builds an array of rows² times parameters for each gradient, and takes
no priors. This one needs rows² alone, which is what lets it refit for every suggestion.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.base import LEAST_STD, BayesianSampler, Observations
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding

LEAST_NOISE = 1e-6
MOST_EVALUATIONS = 35
USUAL_LENGTH = 0.5
MOST_KERNEL_ROWS = 120


@dataclass(frozen=True)
class Kernel:
    """A Matérn 5/2 kernel with a length for each feature. `signal` and `noise` are variances."""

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


class Posterior:
    """A Gaussian process conditioned on `targets`, whose `covariance` includes their noise.

    The prior mean is zero, or with `fit_mean` the constant that fits best. A `cross` covariance
    has a row for each point to predict, and a column for each target.
    """

    def __init__(self, covariance: Floats, targets: Floats, *, fit_mean: bool = False) -> None:
        self._factor = cholesky(covariance, lower=True)
        self.constant = 0.0
        if fit_mean:
            solved, ones = self._solve(np.column_stack([targets, np.ones(len(targets))])).T
            self.constant = float(solved.sum() / ones.sum())
            self.weights = solved - self.constant * ones
        else:
            self.weights = self._solve(targets)

    def _solve(self, values: Floats) -> Floats:
        return np.asarray(cho_solve((self._factor, True), values, check_finite=False))

    @cached_property
    def inverse_factor(self) -> Floats:
        """The inverse of the Cholesky factor, which makes each variance one matrix product."""
        if not self._factor.size:  # LAPACK refuses an empty matrix.
            return np.empty((0, 0))
        return np.asarray(lapack.dtrtri(self._factor, lower=True)[0])

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._factor.diagonal()).sum())

    def mean(self, cross: Floats) -> Floats:
        return np.asarray(self.constant + cross @ self.weights)

    def std(self, cross: Floats, prior_variance: Floats | float, scale: float = 1.0) -> Floats:
        """The standard deviation without noise, were every covariance multiplied by `scale`."""
        whitened = cross @ self.inverse_factor.T
        variance = scale * (prior_variance - np.einsum("ij,ij->i", whitened, whitened))
        return np.asarray(np.sqrt(variance.clip(LEAST_STD**2)))


class GaussianProcess:
    """A surrogate under a given kernel, around the constant mean that fits the targets best."""

    def __init__(self, kernel: Kernel, seen: Observations) -> None:
        self.kernel = kernel
        noise = np.full(len(seen.targets), kernel.noise)
        self._condition(seen.features, seen.targets, noise)
        precisions = (self._posterior.inverse_factor**2).sum(axis=0)
        self._held_out = seen.targets - self._posterior.weights / precisions
        if len(seen.pending):
            # A pending trial is taken to be known exactly, and to bring no improvement.
            believed = np.maximum(self.predict(seen.pending)[0], seen.targets.min())
            self._condition(
                np.concatenate([seen.features, seen.pending]),
                np.concatenate([seen.targets, believed]),
                np.append(noise, np.full(len(believed), LEAST_NOISE)),
            )

    def _condition(self, features: Floats, targets: Floats, noise: Floats) -> None:
        covariance = self.kernel(features, features) + np.diag(noise)
        self._features = features
        self._posterior = Posterior(covariance, targets, fit_mean=True)

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        cross = self.kernel(features, self._features)
        return self._posterior.mean(cross), self._posterior.std(cross, self.kernel.signal)

    def held_out(self) -> Floats:
        return np.asarray(self._held_out)


def _kernel(logs: Floats, owners: NDArray[np.intp]) -> Kernel:
    values = np.exp(logs)
    return Kernel(values[owners], values[-2], values[-1])


def negative_log_likelihood(
    logs: Floats, features: Floats, targets: Floats, owners: NDArray[np.intp]
) -> tuple[float, Floats]:
    """Its value up to a constant, and its gradient by the logs of lengths, signal and noise."""
    kernel = _kernel(logs, owners)
    covariance, slope = kernel.with_slope(features, features)
    posterior = Posterior(covariance + kernel.noise * np.eye(len(targets)), targets, fit_mean=True)
    inverse, weights = posterior.inverse_factor, posterior.weights
    excess = inverse.T @ inverse - np.outer(weights, weights)
    pull, scaled = excess * slope, features / kernel.lengths
    by_feature = pull.sum(axis=0) @ scaled**2 - (scaled * (pull @ scaled)).sum(axis=0)
    by_variance = [np.vdot(excess, covariance) / 2, kernel.noise * excess.trace() / 2]
    value = ((targets - posterior.constant) @ weights + posterior.log_determinant) / 2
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


class Gp(BayesianSampler):
    """Bayesian optimisation with a Gaussian process."""

    most_evidence = 400

    def fit(self, seen: Observations, rng: np.random.Generator) -> GaussianProcess:
        return fit_process(seen, self.encoding, rng)


def fit_process(
    seen: Observations, encoding: Encoding, rng: np.random.Generator
) -> GaussianProcess:
    """A process on every row, with a kernel fitted to a sample, since that is the slow step."""
    rows = rng.permutation(len(seen.targets))[:MOST_KERNEL_ROWS]
    kernel = fit_kernel(seen.features[rows], seen.targets[rows], encoding.owners)
    return GaussianProcess(kernel, seen)
