"""A part of the space in which each parameter is limited apart from the others."""

from dataclasses import dataclass

import numpy as np

from prefect_hpo.core.dimensions import Choice
from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding, Mask


@dataclass(frozen=True)
class Region:
    """`kept[column]` marks which of that parameter's `Encoding.cells` lie inside."""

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
