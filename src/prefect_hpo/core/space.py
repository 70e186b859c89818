"""A search space: named dimensions, some active only under conditions."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.dimensions import Choice, Dimension, Range, Value, label
from prefect_hpo.core.errors import InputError, unknown

MOST_BRANCHES = 20_000
Params = dict[str, Value]
Floats = NDArray[np.float64]
Conditions = Mapping[str, Mapping[str, Sequence[Value]]]


def params_key(params: Mapping[str, Value]) -> str:
    """Text that is equal for equal configurations."""
    return json.dumps(params, sort_keys=True)


class Space:
    """Named dimensions. `conditions[name][parent]` lists the values under which one is active.

    A configuration (`Params`) holds the active parameters only. A unit vector has one
    coordinate for each name in `free`, the dimensions with more than one value.
    """

    def __init__(
        self, dimensions: Mapping[str, Dimension], conditions: Conditions | None = None
    ) -> None:
        self.conditions = {name: dict((conditions or {}).get(name, {})) for name in dimensions}
        for name, parents in self.conditions.items():
            for parent, values in parents.items():
                if parent not in dimensions:
                    raise unknown(f"parameter in the `when` of {name!r}:", parent, dimensions)
                for value in values:
                    if not dimensions[parent].contains(value):
                        raise InputError(
                            f"{name!r} applies when {parent!r} is {value!r}, which it never is. "
                            f"Use one of the values of {parent!r}."
                        )
        try:
            order = list(TopologicalSorter(self.conditions).static_order())
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise InputError(f"The conditions form a circle ({cycle}). Remove one.") from None
        self.dimensions = {name: dimensions[name] for name in order}
        self.free = [name for name, dimension in self.dimensions.items() if dimension.size > 1]

    def is_active(self, name: str, params: Mapping[str, Value]) -> bool:
        return all(
            parent in params and params[parent] in values
            for parent, values in self.conditions[name].items()
        )

    def from_unit(self, vector: Sequence[float] | Floats) -> Params:
        """The configuration at a unit vector. Coordinates outside 0 to 1 are clipped."""
        units = dict(zip(self.free, vector, strict=True))
        params: Params = {}
        for name, dimension in self.dimensions.items():
            if self.is_active(name, params):
                params[name] = dimension.from_unit(units.get(name, 0.5))
        return params

    def to_unit(self, params: Mapping[str, Value]) -> Floats:
        """The unit vector of a configuration, with 0.5 for each inactive parameter."""
        return np.array(
            [self.dimensions[n].to_unit(params[n]) if n in params else 0.5 for n in self.free]
        )

    def sample(self, rng: np.random.Generator) -> Params:
        return self.from_unit(rng.random(len(self.free)))

    def contains(self, params: Mapping[str, Value]) -> bool:
        active = {name for name in self.dimensions if self.is_active(name, params)}
        return active == set(params) and all(
            self.dimensions[name].contains(value) for name, value in params.items()
        )

    def adapt(self, given: Mapping[str, Any]) -> Params:
        """The nearest configuration to one from another space; what is missing goes mid-range."""
        params: Params = {}
        for name, dimension in self.dimensions.items():
            if not self.is_active(name, params):
                continue
            value = label(given.get(name, math.nan))
            if isinstance(dimension, Range) and isinstance(value, int | float):
                params[name] = dimension.snap(value)
            elif name in given and dimension.contains(value):
                params[name] = value
            else:
                params[name] = dimension.from_unit(0.5)
        return params

    def resolve(self, params: Mapping[str, Value]) -> dict[str, Any]:
        """The configuration with each label replaced by the object that it stands for."""
        resolved: dict[str, Any] = dict(params)
        for name, value in params.items():
            dimension = self.dimensions[name]
            if isinstance(dimension, Choice):
                resolved[name] = dimension.options[dimension.index(value)]
        return resolved

    def kinds(self) -> frozenset[str]:
        """The choices among kinds of thing, such as layer sizes, as against lists of rates."""
        return frozenset(
            name
            for name, each in self.dimensions.items()
            if isinstance(each, Choice) and not any(isinstance(v, float) for v in each.values)
        )

    def without(self, name: str) -> "Space":
        return Space({n: d for n, d in self.dimensions.items() if n != name}, self.conditions)

    @cached_property
    def size(self) -> float:
        """How many configurations there are; infinite with a continuous range."""
        if any(math.isinf(dimension.size) for dimension in self.dimensions.values()):
            return math.inf
        return sum(
            math.prod(self.dimensions[name].size for name in leaves)
            for _, leaves in self.branches()
        )

    def branches(self) -> Iterator[tuple[Params, list[str]]]:
        """Each setting of the parameters that others depend on, with the other active names."""
        parents = {parent for each in self.conditions.values() for parent in each}
        settings: list[Params] = [{}]
        for name, dimension in self.dimensions.items():
            if name in parents:
                values = dimension.grid(int(min(dimension.size, 1000)))
                ways = (len(values) if self.is_active(name, each) else 1 for each in settings)
                if sum(ways) > MOST_BRANCHES:
                    raise InputError(
                        f"The `when` conditions split the space into over {MOST_BRANCHES:,} "
                        "branches, which is the limit. Make fewer parameters depend on others."
                    )
                settings = [
                    extended
                    for setting in settings
                    for extended in (
                        [{**setting, name: value} for value in values]
                        if self.is_active(name, setting)
                        else [setting]
                    )
                ]
        for setting in settings:
            others = (name for name in self.dimensions if name not in parents)
            yield setting, [name for name in others if self.is_active(name, setting)]

    def every_point(self) -> Iterator[Params]:
        """All configurations of a finite space."""
        for setting, leaves in self.branches():
            axes = [self.dimensions[n].grid(int(self.dimensions[n].size)) for n in leaves]
            for values in product(*axes):
                yield {**setting, **dict(zip(leaves, values, strict=True))}
