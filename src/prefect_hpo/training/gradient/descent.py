"""Steps down a hypergradient that is averaged over several splits of the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.training.gradient.hypergradient import Hypergradient, Warm
from prefect_hpo.training.gradient.runtime import jax, optax

RETREATS = 5
LONGEST_STEP = 5
_DIRECTIONS = {
    "adam": optax.scale_by_adam,
    "rmsprop": optax.scale_by_rms,
    "adagrad": optax.scale_by_rss,
    "sgd": optax.identity,
    "lbfgs": optax.scale_by_lbfgs,
}


@cache
def _optimizer(name: str) -> tuple[Any, Any]:
    rule = _DIRECTIONS[name]()
    return jax.jit(rule.init), jax.jit(rule.update)


@dataclass(frozen=True)
class Point:
    """Where a descent stands. `unit` is the size of its first gradient, and scales the others."""

    hyper: Floats
    value: float
    gradient: Floats
    warm: tuple[Warm, ...]
    memory: Any = None
    unit: float = 0.0


@dataclass(frozen=True)
class Descent:
    """`pull` weighs half the squared distance of each array's values from their mean."""

    hypergradient: Hypergradient
    splits: Sequence[Any]
    pull: float = 0.0

    def at(self, hyper: Floats, near: Point | None = None) -> Point:
        warm = near.warm if near else (self.hypergradient.cold,) * len(self.splits)
        values, gradients, warm = zip(
            *(self.hypergradient(hyper, *each) for each in zip(self.splits, warm, strict=True)),
            strict=True,
        )
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(self.hypergradient.problem.hyper)]
        arrays = np.split(hyper, np.cumsum(sizes)[:-1])
        offsets = np.concatenate([each - each.mean() for each in arrays])
        value = float(np.mean(values) + self.pull * offsets @ offsets / 2)
        return Point(hyper, value, np.mean(gradients, axis=0) + self.pull * offsets, warm)

    def advance(self, point: Point, step_size: float, steps: int) -> Point:
        for _ in range(steps):
            point = self._step(point, step_size)
        return point

    def _step(self, point: Point, step_size: float) -> Point:
        """A step that ends where the loss is not finite, or under L-BFGS higher, is shortened."""
        name = self.hypergradient.settings.optimizer
        start, update = _optimizer(name)
        unit = point.unit or float(np.abs(point.gradient).max()) or 1.0
        gradient = point.gradient / unit
        memory = start(point.hyper) if point.memory is None else point.memory
        direction, memory = jax.device_get(update(gradient, memory, point.hyper))
        step = step_size * direction
        if name == "lbfgs":
            step = direction if direction @ gradient > 0 else step_size * gradient
        step = step / max(np.abs(step).max() / (LONGEST_STEP * step_size), 1.0)
        for retreat in range(RETREATS):
            hyper = (point.hyper - step / 4**retreat).clip(*self.hypergradient.problem.bounds)
            moved = self.at(hyper, point)
            is_finite = np.isfinite(moved.value) and np.isfinite(moved.gradient).all()
            if is_finite and (name != "lbfgs" or moved.value <= point.value):
                return replace(moved, memory=memory, unit=unit)
        return replace(point, memory=None, unit=unit)
