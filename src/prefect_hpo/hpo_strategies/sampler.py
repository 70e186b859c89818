"""The base of every sampler, which says what to try next but not how long to train it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.core.space import Params, Space
from prefect_hpo.core.text import Table
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.study.descent import GradientPreset
from prefect_hpo.study.settings import Settings


class Method:
    """What a sampler or a strategy declares of itself, so that no other code knows it by name.

    A subclass declares its options as a nested `Options` class.
    """

    needs: ClassVar[Needs] = Needs.FITS
    bounded: ClassVar[bool] = False
    """It runs out of suggestions by itself, and so needs no default limit on trials or time."""
    exhaustive: ClassVar[bool] = False
    """It tries every point of a grid, so its results can be listed in the grid's order."""
    starts_only: ClassVar[bool] = False
    """It tries only the starting points, which may therefore lie outside a preset's space."""
    gradient_presets: ClassVar[Mapping[str, GradientPreset]] = {}
    """For a method that needs gradients, the models that give them. The first is the default."""
    takes_bilevel: ClassVar[bool] = False

    class Options(Settings):
        pass

    def __init__(self, problem: Problem, options: Settings) -> None:
        self.problem = problem
        self.space = problem.space
        self.options = options


class Sampler(Method, ABC):
    """A source of configurations to try.

    A replay skips `suggest` and takes the journal's configuration, unless `suggest` changes the
    sampler's state, in which case `stateful` must be set.
    """

    stateful: ClassVar[bool] = False
    size: int | None = None  # The trials that a bounded sampler will run, for showing progress.

    @abstractmethod
    def suggest(self, history: History, rng: np.random.Generator) -> Params | None:
        """The next configuration, or `None` when the sampler has no more, now or later.

        A configuration that was tried already is not run: `suggest` is called again, and after
        a few repeats a random new one is taken in its place.
        """

    def observe(self, job: Job, result: Result) -> None:
        """Take a result, in a sampler that keeps state of its own."""

    def findings(self, history: History) -> dict[str, str]:
        """Markdown by title: what the sampler learned, beyond the best trial."""
        return {}


def params_table(space: Space, rows: Sequence[tuple[Mapping[str, object], Params]]) -> str:
    """A line for each configuration, after the leading columns that come with it."""
    lines = [[*lead.values(), *(params.get(n, "") for n in space.free)] for lead, params in rows]
    cells = [[f"{v:.5g}" if isinstance(v, float) else str(v) for v in line] for line in lines]
    return Table([*rows[0][0], *space.free], cells).as_markdown()
