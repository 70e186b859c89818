"""What the two precedent methods share: many earlier results, outweighed as today's arrive.

Anafiev and Karyuk propose learning the score from known configurations and optimising the learned
model. They give no algorithm, so the construction is this project's.
"""

from dataclasses import replace

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.history import Evidence
from prefect_hpo.hpo_strategies.model_based.base import ModelSampler
from prefect_hpo.hpo_strategies.model_based.surrogate import Observations

MOST_EVIDENCE = 500
TRIALS_WORTH_ALL_PRECEDENTS = 10
TRIALS_TO_EVEN_ODDS = 30


class PrecedentSampler(ModelSampler):
    most_precedents = MOST_EVIDENCE

    def lesson(self, evidence: Evidence, rng: np.random.Generator) -> Evidence:
        """The rows for one suggestion: ever more often, today's alone.

        Today's results are scaled to the precedents near them, so beside those they could never
        show that the precedents point to the wrong region altogether.
        """
        first, own = evidence.borrowed, len(evidence) - evidence.borrowed
        alone = own >= self.options.startup and rng.random() < own / (own + TRIALS_TO_EVEN_ODDS)
        if alone and np.ptp(losses := evidence.losses[first:]) > 0:
            evidence = Evidence(evidence.params[first:], evidence.points[first:], losses)
        return evidence.thinned(MOST_EVIDENCE)

    def observations(self, evidence: Evidence, pending: Floats) -> Observations:
        seen = super().observations(evidence, pending)
        own = max(evidence.borrowed / TRIALS_WORTH_ALL_PRECEDENTS, 1.0)
        weights = np.where(np.arange(len(evidence)) < evidence.borrowed, 1.0, own)
        return replace(seen, weights=weights)
