"""The space as a model sees it: arrays of features, and regions that limit each parameter."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.space import Choice, Floats, Params, Range, Space

MOST_STEPS = 1000  # A range with more values than this is modelled as continuous.
CELLS = 512
Mask = NDArray[np.bool_]


class Encoding:
    """Turns *points*, with a unit coordinate for each free parameter, into a model's *features*.

    A range is one feature, and a choice is one for each option. `owners` gives each feature's
    parameter, as an index into `space.free`. Each parameter's unit interval is cut at `edges`
    into `cells`: its values (`centres`) if it is discrete, or else even slices.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.dimensions = [space.dimensions[name] for name in space.free]
        self.is_choice = np.array([isinstance(each, Choice) for each in self.dimensions], bool)
        widths = [each.size if isinstance(each, Choice) else 1 for each in self.dimensions]
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.centres = {
            column: np.array([each.to_unit(value) for value in each.grid(int(each.size))])
            for column, each in enumerate(self.dimensions)
            if isinstance(each, Choice) or each.size <= MOST_STEPS
        }
        even = (np.arange(CELLS) + 0.5) / CELLS
        self.cells = [self.centres.get(column, even) for column in range(len(widths))]
        self.edges = [_edges(centres) for centres in self.cells]
        self._conditional = any(space.conditions.values())

    def points(self, configurations: Iterable[Params]) -> Floats:
        rows = [self.space.to_unit(params) for params in configurations]
        return np.array(rows).reshape(len(rows), len(self.dimensions))

    def indices(self, column: int, units: Floats) -> NDArray[np.intp]:
        """The cell of a parameter that holds each of these coordinates."""
        return self.edges[column][1:-1].searchsorted(units, side="right")

    def snap(self, points: Floats) -> Floats:
        """The points inside the unit cube, with each discrete coordinate exactly at its value."""
        snapped = points.clip(0, 1)
        for column, centres in self.centres.items():
            snapped[:, column] = centres[self.indices(column, points[:, column])]
        return snapped

    def active(self, snapped: Floats) -> Mask:
        """Which parameters apply at each point."""
        if not self._conditional:
            return np.ones(snapped.shape, bool)
        space = self.space
        active = {name: np.ones(len(snapped), bool) for name in space.dimensions}
        for name in space.dimensions:
            for parent, values in space.conditions[name].items():
                active[name] &= active[parent]
                if parent in space.free:
                    wanted = [space.dimensions[parent].to_unit(value) for value in values]
                    active[name] &= (snapped[:, [space.free.index(parent)]] == wanted).any(axis=1)
        return np.column_stack([active[name] for name in space.free])

    def features(self, points: Floats) -> Floats:
        """A model's inputs, which are equal for points that stand for one configuration."""
        snapped = self.snap(points)
        active = self.active(snapped)
        features = np.where(active, snapped, 0.5)[:, self.owners]
        for column in np.flatnonzero(self.is_choice).tolist():
            chosen = snapped[:, [column]] == self.centres[column]
            features[:, self.owners == column] = chosen & active[:, [column]]
        return features

    def nearest_points(self, features: Floats) -> Floats:
        """The points of features that have drifted: each choice takes its strongest option."""
        points = features[:, self.owners.searchsorted(np.arange(len(self.dimensions)))]
        for column in np.flatnonzero(self.is_choice).tolist():
            strongest = features[:, self.owners == column].argmax(axis=1)
            points[:, column] = self.centres[column][strongest]
        return self.snap(points)

    def perturb(
        self, points: Floats, radius: float | Floats, share: float, rng: np.random.Generator
    ) -> Floats:
        """Move about `share` of each point's coordinates, and at least one.

        A range takes a normal step that is reflected at the ends; a choice is drawn afresh.
        """
        moved = rng.random(points.shape) < share
        moved[np.arange(len(points)), rng.integers(points.shape[1], size=len(points))] = True
        # A step much shorter than the gap between two whole numbers would never leave either.
        least = [0.5 / each.size if isinstance(each, Range) else 0 for each in self.dimensions]
        stepped = points + np.maximum(radius, least) * rng.standard_normal(points.shape)
        stepped = (1 - np.abs(1 - np.abs(stepped))).clip(0, 1)
        stepped[:, self.is_choice] = rng.random((len(points), int(self.is_choice.sum())))
        return np.where(moved, stepped, points)


def _edges(centres: Floats) -> Floats:
    """The borders between adjoining shares of the unit interval, given their centres."""
    edges = [0.0]
    for centre in centres:
        edges.append(2 * centre - edges[-1])
    return np.array(edges)


@dataclass(frozen=True)
class Region:
    """A part of the space. `kept[column]` marks that parameter's `Encoding.cells` inside it."""

    encoding: Encoding
    kept: list[Mask]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Uniform unit points in the region."""
        points = rng.random((count, len(self.kept)))
        for column, (kept, edges) in enumerate(zip(self.kept, self.encoding.edges, strict=True)):
            if not kept.all():
                ends = np.diff(edges)[kept].cumsum()
                places = points[:, column] * ends[-1]
                cells = ends.searchsorted(places)
                points[:, column] = edges[1:][kept][cells] - (ends[cells] - places)
        return points

    def confine(self, points: Floats, rng: np.random.Generator) -> Floats:
        """The points, with each coordinate that lies outside drawn afresh."""
        inside = [k[self.encoding.indices(c, points[:, c])] for c, k in enumerate(self.kept)]
        return np.where(np.column_stack(inside), points, self.draw(len(points), rng))

    def limits(self) -> list[str]:
        """Markdown for each parameter that is limited, in the parameter's own values."""
        names = self.encoding.space.free
        limited = [column for column, kept in enumerate(self.kept) if not kept.all()]
        return [f"{_code(names[c])} is {' or '.join(self._values(c))}" for c in limited]

    def _values(self, column: int) -> list[str]:
        dimension, kept = self.encoding.dimensions[column], self.kept[column]
        if isinstance(dimension, Choice):
            return [_code(dimension.values[index]) for index in np.flatnonzero(kept)]
        runs = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        spans = self.encoding.edges[column][runs] + np.array([1e-14, -1e-14])
        ends = ([_number(dimension.from_unit(unit)) for unit in span] for span in spans)
        return [low if low == high else f"{low} to {high}" for low, high in ends]


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{round(value, 12):.4g}"


def _code(text: object) -> str:
    """Users' text on one line of a code span, where Markdown and HTML mean nothing."""
    return "`" + " ".join(str(text).replace("`", "'").split()) + "`"
