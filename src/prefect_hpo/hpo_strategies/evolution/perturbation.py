"""PBT's explore step: new values for weights that are already partly trained."""

import numpy as np

from prefect_hpo.core.dimensions import Dimension, Range, Value
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params, Space


def frozen_parameters(problem: Problem) -> set[str]:
    """The structural parameters, and those that could switch one on or off."""
    frozen = set(problem.structural)
    for name in reversed(problem.space.dimensions):
        if name in frozen:
            frozen.update(problem.space.conditions[name])
    return frozen


def perturb(
    space: Space,
    params: Params,
    frozen: set[str],
    factors: tuple[float, ...],
    resample: float,
    rng: np.random.Generator,
) -> Params:
    """Each value that may change is drawn afresh with the chance `resample`, or else scaled."""
    child: Params = {}
    for name, dimension in space.dimensions.items():
        if not space.is_active(name, child):
            continue
        if name in frozen:
            child[name] = params[name]
        elif name not in params or rng.random() < resample:
            child[name] = dimension.from_unit(rng.random())
        else:
            child[name] = _scaled(dimension, params[name], float(rng.choice(factors)))
    return child


def _scaled(dimension: Dimension, value: Value, factor: float) -> Value:
    if not isinstance(dimension, Range) or not isinstance(value, int | float):
        return value
    scaled = dimension.snap(value * factor)
    if scaled != value or factor == 1:
        return scaled
    # Rounding undoes the scaling of a small whole number, which then moves by one step.
    step = dimension.step or int(dimension.integer)
    return dimension.snap(value + (step if (factor > 1) == (value >= 0) else -step))
