"""Turns a space and its starting points, as users write them, into a `Space` and its points."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, StrictFloat, StrictInt, model_validator

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.space import Choice, Dimension, Params, Range, Space, label
from prefect_hpo.study.settings import Settings

UNBOUNDED_TAIL = 1e-4
Number = StrictInt | StrictFloat
# Whether a range is of whole numbers, given its name, its top, and whether it was written so.
WholeTest = Callable[[str, float, bool], bool]


class RangeSpec(Settings):
    low: Number
    high: Number
    log: bool = False
    step: Number | None = None
    type: Literal["int", "float"] | None = None
    prior: float | dict[str, Any] | None = None
    when: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}). Swap them.")
        if self.log and self.low <= 0:
            raise ValueError("a log scale needs low above 0. Raise low, or remove `log`.")
        if self.step is not None and (self.step <= 0 or self.log):
            raise ValueError("step must be above 0, and cannot go with `log`.")
        if self.type == "int" and any(n % 1 for n in (self.low, self.high, self.step or 1)):
            raise ValueError("`type: int` needs whole numbers for low, high and step.")
        if isinstance(self.prior, float) and not self.low <= self.prior <= self.high:
            raise ValueError(f"the prior ({self.prior}) must lie between low and high.")
        return self

    def build(self, name: str, is_whole: WholeTest | None) -> Range:
        numbers = (self.low, self.high, self.step or 1)
        integer = self.type == "int"
        if self.type is None and not any(n % 1 for n in numbers):
            integer = all(isinstance(n, int) for n in numbers)
            integer = is_whole(name, self.high, integer) if is_whole else integer
        return Range(self.low, self.high, self.log, self.step, integer, self._distribution())

    def _distribution(self) -> Any:
        if self.prior is None or self.low == self.high:
            return None
        from scipy import stats

        scaled = math.log10 if self.log else float
        low, high = scaled(self.low), scaled(self.high)
        if isinstance(self.prior, float):
            return stats.norm(scaled(self.prior), (high - low) / 4)
        arguments = dict(self.prior)
        name = str(arguments.pop("distribution", ""))
        known = [n for n, each in vars(stats).items() if isinstance(each, stats.rv_continuous)]
        if name not in known:
            raise unknown("prior distribution", name, known)
        try:
            prior = getattr(stats, name)(**arguments)
            has_mass = prior.cdf(high) > prior.cdf(low)
        except TypeError:
            has_mass = False
        if not has_mass:
            raise InputError(
                f"The prior {self.prior} gives no weight to values from {self.low} to "
                f"{self.high}. Check its arguments against scipy.stats.{name}."
            )
        return prior


class ChoiceSpec(Settings):
    choices: list[Any] = Field(min_length=1)
    weights: list[PositiveFloat] | None = None
    when: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.choices):
            raise ValueError("give one weight for each choice.")
        plain = [repr(each) for each in self.choices if isinstance(each, int | float | str | None)]
        if len(set(plain)) < len(plain):
            raise ValueError("a choice is listed twice. Use `weights` to favour one.")
        return self


def parse_space(spec: Mapping[str, Any], is_whole: WholeTest | None = None) -> Space:
    """Build a space. Without `is_whole`, bounds that are written as integers give integers."""
    dimensions: dict[str, Dimension] = {}
    conditions = {}
    for name, entry in spec.items():
        subject = f"Parameter {name!r}"
        if hasattr(entry, "ppf"):
            dimensions[name] = _from_scipy(entry)
            continue
        entry = _as_mapping(entry)
        parsed = (ChoiceSpec if "choices" in entry else RangeSpec).parse(entry, subject)
        if isinstance(parsed, RangeSpec):
            dimensions[name] = parsed.build(name, is_whole)
        else:
            dimensions[name] = Choice(parsed.choices, parsed.weights)
        conditions[name] = {
            parent: [label(each) for each in (values if isinstance(values, list) else [values])]
            for parent, values in parsed.when.items()
        }
    return Space(dimensions, conditions)


def _as_mapping(entry: Any) -> Mapping[str, Any]:
    if isinstance(entry, Mapping):
        return {k: v.item() if isinstance(v, np.generic) else v for k, v in entry.items()}
    if isinstance(entry, list | tuple | range | np.ndarray):
        return {"choices": list(entry)}
    if not type(entry).__module__.startswith("optuna."):
        return {"choices": [entry]}
    if hasattr(entry, "choices"):
        return {"choices": list(entry.choices)}
    return {
        "low": entry.low,
        "high": entry.high,
        "log": entry.log,
        "step": None if entry.log else entry.step,
        "type": "int" if isinstance(entry.low, int) else "float",
    }


def _from_scipy(frozen: Any) -> Range:
    name = getattr(getattr(frozen, "dist", None), "name", None)
    ends = zip(frozen.support(), (UNBOUNDED_TAIL, 1 - UNBOUNDED_TAIL), strict=True)
    low, high = (float(end if np.isfinite(end) else frozen.ppf(tail)) for end, tail in ends)
    if not low <= high:
        raise InputError(f"The SciPy distribution {name} has no values. Check its arguments.")
    log = name in ("loguniform", "reciprocal")
    flat = log or name in ("uniform", "randint")
    return Range(low, high, log, integer=hasattr(frozen, "pmf"), prior=None if flat else frozen)


def complete_start(space: Space, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Params:
    """A starting point, checked against the space. What it leaves out stays near its default."""
    params = space.adapt({**defaults, **given})
    for name, value in given.items():
        if name not in space.dimensions:
            raise unknown("parameter of a starting point:", name, space.dimensions)
        if name not in params or not space.dimensions[name].contains(label(value)):
            raise InputError(
                f"The starting point sets {name} to {label(value)!r}, which the space does not "
                "allow. Change the value, or widen the space."
            )
    return params


def space_of_starts(
    starts: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """The smallest space that holds the starting points, for a manual search that gives none."""
    names = dict.fromkeys(name for start in starts for name in start)
    values = {name: [start.get(name, defaults.get(name)) for start in starts] for name in names}
    return {name: list({repr(v): v for v in each}.values()) for name, each in values.items()}
