"""What one model family has tried, and the candidates for its next trial."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from prefect_hpo.core.dimensions import Value
from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding

GOOD_POINTS = 3
CANDIDATES = 256
STEP = 0.2
# Steps reflect off the ends of ranges, where the best values often are. This puts some on them.
STRETCH = 1.1
LEAST_STEP = 0.12
NEAR_SHARE = 0.2


@dataclass(frozen=True)
class Turn:
    """Results and running trials as unit points. Suggestions leave the `held` columns as given."""

    encoding: Encoding
    family: Value
    points: Floats
    losses: Floats
    pending: Floats
    held: dict[int, float]

    @property
    def good(self) -> Floats:
        return self.points[np.argsort(self.losses, kind="stable")[:GOOD_POINTS]]

    def holding(self, points: Floats) -> Floats:
        points = points.copy()
        points[:, list(self.held)] = list(self.held.values())
        return points

    def features(self, points: Floats) -> Floats:
        return self.encoding.features(self.holding(points))

    def steps_from(self, points: Floats, rng: np.random.Generator) -> Floats:
        origins = points[rng.integers(len(points), size=CANDIDATES)]
        moved = self.encoding.perturb(origins, STEP, 0.5, rng)
        return self.encoding.snap(0.5 + STRETCH * (moved - 0.5))

    def in_order(self, candidates: Floats, score: Callable[[Floats], Floats]) -> Floats:
        """By score, but those beside a trial come last: they would only fit the folds' noise."""
        tried = self.features(np.concatenate([self.points, self.pending]))
        distances = cdist(self.features(candidates), tried).min(axis=1, initial=1.0)
        is_near = distances < min(LEAST_STEP, float(np.quantile(distances, NEAR_SHARE)))
        return candidates[np.lexsort((-score(candidates), is_near))]
