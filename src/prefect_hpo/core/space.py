"""A search space: named dimensions, some active only under conditions.

A uniform draw from the unit interval follows a dimension's scale and prior, so a strategy that
works in unit coordinates respects both without knowing of them.
"""

import json
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.errors import InputError, unknown

MOST_BRANCHES = 20_000
Value = bool | int | float | str | None
Params = dict[str, Value]
Floats = NDArray[np.float64]
Conditions = Mapping[str, Mapping[str, Sequence[Value]]]


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included.

    `prior` is a frozen SciPy distribution over the value, or over its log10 if `log` is set.
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None
    integer: bool = False
    prior: Any = None

    @cached_property
    def _spacing(self) -> float:
        return self.step or (1 if self.integer else 0)

    @cached_property
    def size(self) -> float:
        """How many values there are; infinite for a continuous range."""
        if self._spacing:
            return math.floor((self.high - self.low) / self._spacing + 1e-9) + 1
        return 1 if self.low == self.high else math.inf

    def _position(self, value: float) -> float:
        scaled = math.log10(value) if self.log else value
        return scaled if self.prior is None else float(self.prior.cdf(scaled))

    @cached_property
    def _ends(self) -> tuple[float, float]:
        # Half a step beyond each end gives the end values a full share of the interval.
        half = self._spacing / 2
        top = self.low + (self.size - 1) * self._spacing if half else self.high
        return self._position(self.low - half), self._position(top + half)

    def snap(self, value: float) -> float:
        """The nearest value that belongs to the range."""
        value = min(max(value, self.low), self.high)
        if self._spacing:
            index = min(round((value - self.low) / self._spacing), self.size - 1)
            value = float(f"{self.low + index * self._spacing:.15g}")
        return round(value) if self.integer else float(value)

    def from_unit(self, unit: float) -> float:
        first, last = self._ends
        position = first + min(max(float(unit), 0.0), 1.0) * (last - first)
        scaled = position if self.prior is None else float(self.prior.ppf(position))
        return self.snap(10**scaled if self.log else scaled)

    def to_unit(self, value: Any) -> float:
        first, last = self._ends
        if first == last:
            return 0.5
        half = self._spacing / 2
        middle = (self._position(value - half) + self._position(value + half)) / 2
        return (middle - first) / (last - first)

    def contains(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return math.isfinite(value) and math.isclose(self.snap(value), value, rel_tol=1e-12)

    def grid(self, points: int) -> list[Value]:
        """Every value if there are at most `points`, else that many from end to end."""
        if self.size <= points:
            return [self.snap(self.low + i * self._spacing) for i in range(int(self.size))]
        inner = np.linspace(self.to_unit(self.low), self.to_unit(self.snap(self.high)), points)
        spread = [self.low, *(self.from_unit(unit) for unit in inner[1:-1]), self.high]
        return list(dict.fromkeys(self.snap(float(f"{value:.12g}")) for value in spread))


class Choice:
    """Any of some objects. Strategies and the journal see each as a plain value, its label."""

    def __init__(self, options: Sequence[Any], weights: Sequence[float] | None = None) -> None:
        self.options = [each.item() if isinstance(each, np.generic) else each for each in options]
        self.values: list[Value] = []
        self._indices: dict[str, int] = {}
        for index, option in enumerate(self.options):
            value = label(option)
            if json.dumps(value) in self._indices:
                value = f"{value} #{index + 1}"
            self.values.append(value)
            self._indices[json.dumps(value)] = index
        totals = list(accumulate(weights or [1.0] * len(self.options), initial=0.0))
        self._edges = [total / totals[-1] for total in totals]

    @property
    def size(self) -> int:
        return len(self.values)

    def index(self, value: object) -> int:
        # JSON text tells apart 1, 1.0 and True, which estimators treat differently.
        return self._indices[json.dumps(value)]

    def from_unit(self, unit: float) -> Value:
        return self.values[min(max(bisect_right(self._edges, unit) - 1, 0), self.size - 1)]

    def to_unit(self, value: Any) -> float:
        index = self.index(value)
        return (self._edges[index] + self._edges[index + 1]) / 2

    def indices(self, units: Any) -> Any:
        """The index of the option at each of an array of unit coordinates."""
        return np.clip(np.searchsorted(self._edges, units, side="right") - 1, 0, self.size - 1)

    def contains(self, value: object) -> bool:
        return json.dumps(label(value)) in self._indices

    def grid(self, points: int) -> list[Value]:
        return list(self.values)


Dimension = Range | Choice


def label(option: object) -> Value:
    """A plain value that stands for `option` and is the same in every process."""
    if isinstance(option, np.generic):
        option = option.item()
    if isinstance(option, float) and not math.isfinite(option):
        return str(option)
    if option is None or isinstance(option, bool | int | float | str):
        return option
    if isinstance(option, list | tuple):
        return f"[{', '.join(str(label(item)) for item in option)}]"
    if hasattr(option, "__qualname__"):
        return str(option.__qualname__)
    text = " ".join(repr(option).split())
    return type(option).__qualname__ if " at 0x" in text else text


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

    def build(self, value_of: Callable[[str, Dimension], Value]) -> Params:
        """A configuration, given a value for each parameter that those before it make active."""
        params: Params = {}
        for name, dimension in self.dimensions.items():
            if self.is_active(name, params):
                params[name] = value_of(name, dimension)
        return params

    def from_unit(self, vector: Sequence[float] | Floats) -> Params:
        """The configuration at a unit vector. Coordinates outside 0 to 1 are clipped."""
        units = dict(zip(self.free, vector, strict=True))
        return self.build(lambda name, dimension: dimension.from_unit(units.get(name, 0.5)))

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

        def nearest(name: str, dimension: Dimension) -> Value:
            value = label(given.get(name, math.nan))
            if isinstance(dimension, Range) and isinstance(value, int | float):
                return dimension.snap(value)
            is_held = name in given and dimension.contains(value)
            return value if is_held else dimension.from_unit(0.5)

        return self.build(nearest)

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
        sizes = ([self.dimensions[name].size for name in leaves] for _, leaves in self.branches())
        return sum(map(math.prod, sizes))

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
