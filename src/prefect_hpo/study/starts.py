"""Turns the starting points that users list into configurations of the space."""

from collections.abc import Mapping, Sequence
from typing import Any

from prefect_hpo.core.dimensions import label
from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.space import Params, Space


def complete_start(space: Space, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Params:
    """`given`, checked against the space. What it leaves out stays near its default."""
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
