"""How irace draws new configurations around its elites."""

from collections.abc import Sequence

import numpy as np

from prefect_hpo.core.dimensions import Choice
from prefect_hpo.core.space import Floats, Params, Space
from prefect_hpo.hpo_strategies.early_stopping.truncated import normal_within_unit

FIRST_SPREAD = 0.5
LEAST_SPREAD = 1e-6
LEAST_CHANCE_OF_A_CHANGE = 0.2


class Offspring:
    """Numbers take a normal step from a parent's, and choices are inherited or drawn afresh."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.spread = FIRST_SPREAD
        self.loyalty = 0.0

    def narrow(self, children: int, progress: float) -> None:
        """Shrink the volume sampled by the number of children. `progress` runs from 0 to 1."""
        root = 1 / len(self.space.free)
        self.spread = max(self.spread / children**root, LEAST_SPREAD)
        loyalty = self.loyalty * (1 - progress) + progress
        self.loyalty = min(loyalty, (1 - LEAST_CHANCE_OF_A_CHANGE) ** root)

    def draw(self, elites: Sequence[Params], rng: np.random.Generator, widening: float) -> Params:
        """`elites` come best first, and their chances fall in equal steps."""
        weights = np.arange(len(elites), 0, -1)
        parent = elites[rng.choice(len(elites), p=weights / weights.sum())]
        centre = self.space.to_unit(parent)
        point: Floats = normal_within_unit(centre, self.spread * widening, rng)
        for column, name in enumerate(self.space.free):
            is_choice = isinstance(self.space.dimensions[name], Choice)
            if name not in parent or (is_choice and rng.random() * widening > self.loyalty):
                point[column] = rng.random()
            elif is_choice:
                point[column] = centre[column]
        return self.space.from_unit(point)
