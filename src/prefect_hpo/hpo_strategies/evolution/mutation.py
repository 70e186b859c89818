"""The mutation of `lineage`, scaled to a table of data or else to the space."""

import math
from collections.abc import Sequence

import numpy as np

from prefect_hpo.core.space import Params, Space
from prefect_hpo.hpo_strategies.evolution.genes import genes, reflect, unordered

UNIFORM_SPREAD = 1 / math.sqrt(12)


class Mutation:
    """Spreads and frequencies come from the `reference` rows, which must lie in the space."""

    def __init__(self, space: Space, reference: Sequence[Params] = ()) -> None:
        self.space = space
        self._unordered = unordered(space)
        self._seen = [
            np.array(
                [space.dimensions[name].to_unit(row[name]) for row in reference if name in row]
            )
            for name in space.free
        ]
        self._spreads = np.array([s.std() if len(s) > 1 else UNIFORM_SPREAD for s in self._seen])

    def apply(self, params: Params, weight: float, rng: np.random.Generator) -> Params:
        """Numbers move by `weight` standard deviations; choices are redrawn with that chance."""
        point = genes(self.space, params, rng)
        moved = reflect(point + rng.normal(0, weight * self._spreads))
        for index in np.flatnonzero(self._unordered):
            seen = self._seen[index]
            drawn = rng.choice(seen) if len(seen) else rng.random()
            moved[index] = drawn if rng.random() < weight else point[index]
        return self.space.from_unit(moved)
