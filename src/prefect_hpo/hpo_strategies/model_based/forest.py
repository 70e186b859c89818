"""Bayesian optimisation with a forest, after SMAC (Hutter, Hoos and Leyton-Brown, 2011)."""

import numpy as np

from prefect_hpo.hpo_strategies.model_based.base import BayesianSampler
from prefect_hpo.hpo_strategies.model_based.surrogate import Observations
from prefect_hpo.hpo_strategies.model_based.trees import TreeCommittee


class Forest(BayesianSampler):
    most_evidence = 1000
    rounds = 3
    smooth = False

    def fit(self, seen: Observations, rng: np.random.Generator) -> TreeCommittee:
        return TreeCommittee(seen, rng)
