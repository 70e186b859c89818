"""Bayesian optimisation with a blend of a Gaussian process, a forest and neural networks."""

from collections.abc import Mapping

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.hpo_strategies.model_based.base import BayesianSampler
from prefect_hpo.hpo_strategies.model_based.gp import fit_process
from prefect_hpo.hpo_strategies.model_based.networks import NetworkCommittee
from prefect_hpo.hpo_strategies.model_based.surrogate import (
    LEAST_STD,
    CheckedSurrogate,
    Observations,
)
from prefect_hpo.hpo_strategies.model_based.trees import TreeCommittee

LEAST_WEIGHT = 0.05


class Blend:
    """Weights each member by the inverse square of its mean squared error on held-out rows."""

    def __init__(self, members: Mapping[str, CheckedSurrogate], targets: Floats) -> None:
        errors = np.array([np.mean((each.held_out() - targets) ** 2) for each in members.values()])
        weights = (errors + LEAST_STD**2) ** -2
        weights[weights < LEAST_WEIGHT * weights.sum()] = 0
        self.weights = dict(zip(members, weights / weights.sum(), strict=True))
        self._members = members

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        mean, std = np.zeros((2, len(features)))
        for name, weight in self.weights.items():
            if weight:
                its_mean, its_std = self._members[name].predict(features)
                mean += weight * its_mean
                std += weight * its_std
        return mean, std


class Ensemble(BayesianSampler):
    most_evidence = 300

    def fit(self, seen: Observations, rng: np.random.Generator) -> Blend:
        members: dict[str, CheckedSurrogate] = {
            "Gaussian process": fit_process(seen, self.encoding, rng),
            "Forest": TreeCommittee(seen, rng, trees=8),
            "Neural networks": NetworkCommittee(seen, rng, steps=40),
        }
        return Blend(members, seen.targets)

    def findings(self, history: History) -> dict[str, str]:
        rng = np.random.default_rng(self.problem.seed)
        if (evidence := self.evidence(history, rng)) is None:
            return {}
        seen = self.observations(evidence.thinned(self.most_evidence), self.encoding.points([]))
        weights = self.fit(seen, rng).weights
        return {"Weights of the models": "\n".join(f"- {n}: {w:.0%}" for n, w in weights.items())}
