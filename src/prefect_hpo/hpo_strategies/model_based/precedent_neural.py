"""Learns the score with neural networks, and descends their gradient in the inputs."""

import numpy as np
from pydantic import Field

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.history import Evidence
from prefect_hpo.hpo_strategies.model_based.acquisition import neighbours
from prefect_hpo.hpo_strategies.model_based.base import best_points
from prefect_hpo.hpo_strategies.model_based.networks import NetworkCommittee
from prefect_hpo.hpo_strategies.model_based.precedent import PrecedentSampler

STARTS = 16
LEAST_TRAINING_STEPS, MOST_TRAINING_STEPS = 40, 150
STRIDES = (0.003, 0.1)


class PrecedentNeural(PrecedentSampler):
    class Options(PrecedentSampler.Options):
        steps: int = Field(8, ge=1, description="Steps down the gradient from each start")

    options: Options

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        evidence = self.lesson(evidence, rng)
        seen = self.observations(evidence, pending)
        training = min(LEAST_TRAINING_STEPS + len(evidence), MOST_TRAINING_STEPS)
        networks = NetworkCommittee(seen, rng, training)
        starts = neighbours(self.encoding, best_points(evidence, 3), STARTS, rng)
        features = self.encoding.features(starts)
        # The walk is short, because far from its data a network's slope is an invention.
        stride = np.exp(rng.uniform(*np.log(STRIDES)))
        path = []
        for _ in range(self.options.steps):
            slope = networks.input_gradient(features)
            length = np.linalg.norm(slope, axis=1, keepdims=True)
            features = (features - stride * slope / (length + 1e-12)).clip(0, 1)
            path.append(features)
        points = self.encoding.nearest_points(np.concatenate(path))
        return points[np.argsort(-self.scorer(networks, seen.targets.min())(points))]
