"""One hyperparameter's possible values, and their mapping to the unit interval.

A uniform draw from the unit interval follows the dimension's scale and prior, so a strategy
that works in unit coordinates respects both without knowing of them.
"""

import json
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

Value = bool | int | float | str | None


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
