"""The samplers whose surrogate is an ensemble of models."""

from collections.abc import Mapping

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.hpo_strategies.model_based.base import (
    LEAST_STD,
    BayesianSampler,
    Observations,
)
from prefect_hpo.hpo_strategies.model_based.committees import (
    Committee,
    NetworkCommittee,
    TreeCommittee,
)
from prefect_hpo.hpo_strategies.model_based.gaussian_process import GaussianProcess, fit_process

LEAST_WEIGHT = 0.05
Member = GaussianProcess | Committee


class Forest(BayesianSampler):
    """Bayesian optimisation with a forest, after SMAC (Hutter, Hoos and Leyton-Brown, 2011)."""

    most_evidence = 1000
    rounds = 3
    smooth = False

    def fit(self, seen: Observations, rng: np.random.Generator) -> TreeCommittee:
        return TreeCommittee(seen, rng)


class Blend:
    """Weights each member by the inverse square of its mean squared error on held-out rows."""

    def __init__(self, members: Mapping[str, Member], targets: Floats) -> None:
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
    """Bayesian optimisation with a blend of a Gaussian process, a forest and neural networks."""

    most_evidence = 300

    def fit(self, seen: Observations, rng: np.random.Generator) -> Blend:
        members: dict[str, Member] = {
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
