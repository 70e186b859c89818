"""The samplers that learn nothing from results: manual, grid and random search."""

import math

import numpy as np
from pydantic import Field

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Choice, Floats, Params, Range, Space
from prefect_hpo.hpo_strategies.sampler import History, Sampler
from prefect_hpo.study.settings import Settings

LARGEST_GRID = 100_000
MOST_WHOLE_NUMBERS_KEPT = 10
DEFAULT_POINTS = 5


class Manual(Sampler):
    """Manual search: the study's starting points, and nothing more."""

    bounded = True
    starts_only = True

    def __init__(self, problem: Problem, options: Settings) -> None:
        super().__init__(problem, options)
        self.size = len(problem.starts)
        if not problem.starts:
            raise InputError(
                "The manual strategy has nothing to try. List configurations under `start`, "
                "as in start: [{max_depth: 3}, {max_depth: 8}]."
            )

    def suggest(self, history: History, rng: np.random.Generator) -> None:
        return None


class Grid(Sampler):
    """Every combination once, in a seeded random order so that a short search is still spread."""

    stateful = True
    bounded = True
    exhaustive = True

    class Options(Settings):
        points: int | None = Field(None, ge=2, le=LARGEST_GRID, description="Values per range")

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        counts = {
            name: _count(each, options.points) if isinstance(each, Range) else each.size
            for name, each in self.space.dimensions.items()
        }
        _refuse_if_too_large(max(counts.values(), default=1))
        axes = {n: Choice(self.space.dimensions[n].grid(count)) for n, count in counts.items()}
        conditions = {
            name: {p: [v for v in values if axes[p].contains(v)] for p, values in parents.items()}
            for name, parents in self.space.conditions.items()
        }
        grid = Space(axes, conditions)
        _refuse_if_too_large(grid.size)
        points = list(grid.every_point())
        self.size = len(points)
        order = np.random.default_rng(problem.seed).permutation(len(points))
        self._left = (points[index] for index in order)

    def suggest(self, history: History, rng: np.random.Generator) -> Params | None:
        return history.first_new(self._left)


def _count(numbers: Range, points: int | None) -> int:
    if numbers.step or (points is None and numbers.size <= MOST_WHOLE_NUMBERS_KEPT):
        return math.ceil(numbers.size)
    return points or DEFAULT_POINTS


def _refuse_if_too_large(size: float) -> None:
    if size > LARGEST_GRID:
        raise InputError(
            f"The grid has {size:,} points, and the limit is {LARGEST_GRID:,}. List fewer "
            "values, lower the strategy's `points`, or use `random` or `tpe`."
        )


class Random(Sampler):
    """Random search (Bergstra and Bengio, 2012)."""

    class Options(Settings):
        sobol: bool = Field(False, description="Spread the draws evenly, by a Sobol sequence")

    options: Options

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        if not self.options.sobol:
            return self.space.sample(rng)
        point = sobol_point(len(self.space.free), len(history.tried), self.problem.seed)
        return self.space.from_unit(point)


def sobol_point(dimensions: int, index: int, seed: int) -> Floats:
    """Point number `index` of a scrambled Sobol sequence in the unit cube."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(dimensions, rng=seed)
    if index:
        sequence.fast_forward(index)
    return np.asarray(sequence.random(1)[0])
