"""What the two precedent methods share: many earlier results, outweighed as today's arrive.

Anafiev and Karyuk propose learning the score from known configurations and optimising the learned
model. They give no algorithm, so the construction is this project's.
"""

from dataclasses import replace

import numpy as np

from prefect_hpo.hpo_strategies.history import Evidence
from prefect_hpo.hpo_strategies.model_based.base import ModelSampler
from prefect_hpo.hpo_strategies.model_based.surrogate import Observations
from prefect_hpo.study.space import Floats

MOST_EVIDENCE = 500
TRIALS_WORTH_ALL_PRECEDENTS = 10


class PrecedentSampler(ModelSampler):
    most_precedents = MOST_EVIDENCE

    def observations(self, evidence: Evidence, pending: Floats) -> Observations:
        seen = super().observations(evidence, pending)
        own = max(evidence.borrowed / TRIALS_WORTH_ALL_PRECEDENTS, 1.0)
        weights = np.where(np.arange(len(evidence)) < evidence.borrowed, 1.0, own)
        return replace(seen, weights=weights)
