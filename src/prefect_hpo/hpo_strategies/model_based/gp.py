"""Bayesian optimisation with a Gaussian process."""

import numpy as np

from prefect_hpo.hpo_strategies.model_based.base import BayesianSampler
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.gaussian_process import GaussianProcess, fit_kernel
from prefect_hpo.hpo_strategies.model_based.surrogate import Observations

MOST_KERNEL_ROWS = 120


class Gp(BayesianSampler):
    most_evidence = 400

    def fit(self, seen: Observations, rng: np.random.Generator) -> GaussianProcess:
        return fit_process(seen, self.encoding, rng)


def fit_process(
    seen: Observations, encoding: Encoding, rng: np.random.Generator
) -> GaussianProcess:
    """Conditioned on every row, with a kernel fitted to a sample, since that is the slow step."""
    rows = rng.permutation(len(seen.targets))[:MOST_KERNEL_ROWS]
    kernel = fit_kernel(seen.features[rows], seen.targets[rows], encoding.owners)
    return GaussianProcess(kernel, seen)
