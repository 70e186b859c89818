"""Configurations as the unit vectors that evolution works on."""

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.dimensions import Choice
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params, Space

USUAL_TRIALS = 100


def genes(space: Space, params: Params, rng: np.random.Generator) -> Floats:
    """The unit vector, random where inactive, so that a child may enter a branch anywhere."""
    active = [name in params for name in space.free]
    return np.where(active, space.to_unit(params), rng.random(len(active)))


def unordered(space: Space) -> NDArray[np.bool_]:
    """Marks the coordinates that stand for choices, along which distance means nothing."""
    return np.array([isinstance(space.dimensions[n], Choice) for n in space.free], dtype=bool)


def reflect(point: Floats) -> Floats:
    """Folds a point back into the unit cube. Clipping would pile points onto the bounds."""
    return 1 - np.abs(point % 2 - 1)


def population_size(problem: Problem, per_root_trial: float, least: int) -> int:
    """A size that grows as the root of the trial budget, as the number of generations then does."""
    return max(round(per_root_trial * (problem.trials or USUAL_TRIALS) ** 0.5), least)
