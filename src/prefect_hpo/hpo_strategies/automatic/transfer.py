"""Predicts a configuration's loss and cost from a prior, corrected by today's results."""

import math
from dataclasses import replace

import numpy as np

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Prior, Problem
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.model_based.base import standardised
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.gaussian_process import Posterior, fit_kernel

# As shares of the variance between tables.
REMAINDER = 0.3
NOISE = 0.05
CONSTANT = 100.0
LEAST_ROUGHNESS = 0.03
AVERAGE_UNCERTAINTY = 0.5
RIDGE = 0.3
# Every job pays this too, so a nearly free fit is no bargain.
ORCHESTRATION_SECONDS = 0.02


class Transfer:
    """A Gaussian process whose mean and kernel are learned from how a model did on other tables.

    Today's losses are taken to be a constant plus a multiple of: the other tables' average, a
    mixture of their deviations from that average, and a smooth remainder.
    """

    def __init__(self, prior: Prior, encoding: Encoding) -> None:
        self.points = encoding.points(prior.configurations)
        self._known = known = encoding.features(self.points)
        losses = np.array(prior.losses).T
        average = losses.mean(axis=1, keepdims=True)
        own = losses - average - (losses - average).mean(axis=0)
        # The average counts as a deviation too, so today's table may follow it less, or not at all.
        deviations = np.hstack([own / len(prior.losses) ** 0.5, AVERAGE_UNCERTAINTY * average])
        spread = deviations.var(axis=0).sum() ** 0.5 or 1.0
        kernel = fit_kernel(known, standardised(average[:, 0]), encoding.owners)
        roughness = max(kernel.noise / kernel.signal, LEAST_ROUGHNESS)
        self._kernel = replace(kernel, signal=1.0)
        columns = np.column_stack([prior.log_costs, average / spread, deviations / spread])
        covariance = self._kernel(known, known) + roughness * np.eye(len(known))
        # A Cholesky solve would round the costs otherwise, and so change seeded searches.
        self._weights = np.linalg.solve(covariance, columns - columns.mean(axis=0))

    def _learned(self, features: Floats) -> Floats:
        """The prior at each row: the log of the cost, the average loss, and each deviation."""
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
        mean, deviations = learned[:, 1], learned[:, 2:]
        remainder = REMAINDER * self._kernel(every, every[:tried])
        cross = deviations @ deviations[:tried].T + remainder + CONSTANT
        covariance = cross[:tried] + NOISE * np.eye(tried)
        if count > 1:
            mean = mean + _correction(covariance[:count, :count], cross[:, :count], mean, losses)
        # A pending trial is taken to score as expected, which leaves less doubt around it.
        prior_variance = (deviations[tried:] ** 2).sum(axis=1) + REMAINDER + CONSTANT
        std = Posterior(covariance, np.zeros(tried)).std(cross[tried:], prior_variance)
        best = mean[:tried].min() if tried else mean.mean()
        return mean[tried:], std, float(best)


def _correction(covariance: Floats, cross: Floats, mean: Floats, losses: Floats) -> Floats:
    """What today's losses add to the prior mean, at the multiple of them that is most likely."""
    centred, expected = losses - losses.mean(), mean[: len(losses)]
    # The posterior mean is linear in its targets, so the multiple can be applied afterwards.
    posterior = Posterior(covariance, np.column_stack([centred, expected]))
    size, agreement = centred @ posterior.weights
    root = (agreement**2 + 4 * max(size, 0) * (len(losses) - 1)) ** 0.5
    multiple = (agreement + root) / (2 * size) if size > 0 else 1.0
    return np.asarray(posterior.mean(cross) @ [multiple, -1.0])


class CostModel:
    """Predicts log cost: the prior's, plus a ridge regression on the measured seconds."""

    def __init__(self, problem: Problem, encoding: Encoding, known: Transfer | None = None) -> None:
        self.problem, self.encoding, self._known = problem, encoding, known
        # The last two features are the log of the budget, and a constant.
        self._gram = np.diag([*[RIDGE] * (len(encoding.owners) + 1), 1e-6])
        self._moments = self._gram[-2].copy()
        self._unread: list[tuple[Params, int, float]] = []

    def observe(self, job: Job, result: Result) -> None:
        if self.problem.is_timed and result.loss is not None and job.parent is None:
            seconds = (result.seconds + ORCHESTRATION_SECONDS) / max(len(result.fold_losses), 1)
            self._unread.append((job.params, job.budget, seconds))

    def log_costs(self, features: Floats) -> Floats:
        for params, budget, seconds in self._unread:
            own = self.encoding.features(self.encoding.points([params]))
            row = np.array([*own[0], math.log(budget), 1.0])
            self._gram += np.outer(row, row)
            self._moments += row * (math.log(seconds) - self._expected(own)[0])
        self._unread.clear()
        slopes = np.linalg.solve(self._gram, self._moments)[:-2]
        return np.asarray(self._expected(features) + features @ slopes)

    def _expected(self, features: Floats) -> Floats:
        return np.zeros(len(features)) if self._known is None else self._known.log_costs(features)
