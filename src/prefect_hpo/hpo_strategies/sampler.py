"""What to try next, apart from how long to train it."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.study.jobs import Job, Result
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.settings import Settings
from prefect_hpo.study.space import Params


class Sampler(ABC):
    """Suggests configurations. A subclass declares its options as a nested `Options` class.

    A replay skips `suggest` and takes the journal's configuration, unless `suggest` changes the
    sampler's state, in which case `stateful` must be set. A sampler that is `bounded` runs out
    of suggestions by itself, and so needs no default limit on trials or time.
    """

    stateful: ClassVar[bool] = False
    bounded: ClassVar[bool] = False
    size: int | None = None  # The trials that a bounded sampler will run, for showing progress.

    class Options(Settings):
        pass

    def __init__(self, problem: Problem, options: Settings) -> None:
        self.problem = problem
        self.space = problem.space
        self.options = options

    @abstractmethod
    def suggest(self, history: History, rng: np.random.Generator) -> Params | None:
        """The next configuration, or `None` when the sampler has no more, now or later.

        A configuration that was tried already is not run: `suggest` is called again, and after
        a few repeats a random new one is taken in its place.
        """

    def observe(self, job: Job, result: Result) -> None:  # noqa: B027
        """Called with every result, for samplers that keep state of their own."""

    def findings(self, history: History) -> dict[str, str]:
        """Markdown by title: what the sampler learned, beyond the best trial."""
        return {}
