"""A Gaussian process whose mean and kernel are learned from how a model did on other tables.

Today's losses are taken to be a constant plus a multiple of: the other tables' average, a mixture
of the ways in which each differs from that average, and a smooth remainder.
"""

from dataclasses import replace

import numpy as np

from prefect_hpo.core.problem import Prior
from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.gaussian_process import fit_kernel
from prefect_hpo.hpo_strategies.model_based.surrogate import LEAST_STD, standardised

# As shares of the variance between tables.
REMAINDER = 0.3
NOISE = 0.05
CONSTANT = 100.0
LEAST_ROUGHNESS = 0.03
DISTRUST = 0.5


class Transfer:
    def __init__(self, lessons: Prior, encoding: Encoding) -> None:
        self.points = encoding.points(lessons.configurations)
        self._known = known = encoding.features(self.points)
        losses = np.array(lessons.losses).T
        average = losses.mean(axis=1, keepdims=True)
        own_ways = losses - average - (losses - average).mean(axis=0)
        # The average is one more way, so that today's table may follow it less, or not at all.
        ways = np.column_stack([own_ways / len(lessons.losses) ** 0.5, DISTRUST * average])
        spread = ways.var(axis=0).sum() ** 0.5 or 1.0
        kernel = fit_kernel(known, standardised(average[:, 0]), encoding.owners)
        roughness = max(kernel.noise / kernel.signal, LEAST_ROUGHNESS)
        self._kernel = replace(kernel, signal=1.0)
        columns = np.column_stack([lessons.log_costs, average / spread, ways / spread])
        covariance = self._kernel(known, known) + roughness * np.eye(len(known))
        self._weights = np.linalg.solve(covariance, columns - columns.mean(axis=0))

    def _learned(self, features: Floats) -> Floats:
        """Columns: the log of the cost, the average loss, and each table's own way."""
        return np.asarray(self._kernel(features, self._known) @ self._weights)

    def log_costs(self, features: Floats) -> Floats:
        return self._learned(features)[:, 0]

    def predict(
        self, seen: Floats, losses: Floats, pending: Floats, features: Floats
    ) -> tuple[Floats, Floats, float]:
        """The mean and standard deviation at `features`, and the loss to beat, in its own units."""
        count, tried = len(seen), len(seen) + len(pending)
        every = np.concatenate([seen, pending, features])
        learned = self._learned(every)
        mean, ways = learned[:, 1], learned[:, 2:]
        cross = ways @ ways[:tried].T + REMAINDER * self._kernel(every, every[:tried]) + CONSTANT
        covariance = cross[:tried] + NOISE * np.eye(tried)
        if count > 1:
            precision = np.asarray(np.linalg.inv(covariance[:count, :count]), float)
            targets = _in_units_of(mean[:count], precision, losses)
            mean = mean + cross[:, :count] @ precision @ (targets - mean[:count])
        # A pending trial is taken to score as expected, which leaves less doubt around it.
        explained = (cross * np.linalg.solve(covariance, cross.T).T).sum(axis=1)
        variance = (ways**2).sum(axis=1) + REMAINDER + CONSTANT - explained
        best = mean[:tried].min() if tried else mean.mean()
        return mean[tried:], np.sqrt(variance[tried:].clip(LEAST_STD**2)), float(best)


def _in_units_of(mean: Floats, precision: Floats, losses: Floats) -> Floats:
    """The multiple of the losses that is most likely under this prior."""
    centred: Floats = losses - losses.mean()
    if not (size := centred @ precision @ centred) > 0:
        return centred
    agreement = centred @ precision @ mean
    root = (agreement**2 + 4 * size * (len(losses) - 1)) ** 0.5
    return np.asarray(centred * (agreement + root) / (2 * size))
