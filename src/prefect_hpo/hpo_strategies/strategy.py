"""The base of every strategy: `ask` for a job, `tell` its result."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Sequence

import numpy as np

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.hpo_strategies.sampler import History, Method, Sampler
from prefect_hpo.study.settings import Settings

SAMPLER_ATTEMPTS = 4
RANDOM_ATTEMPTS = 30


class Strategy(Method, ABC):
    """A scheduler of jobs. It is pure: the same problem and order of calls give the same jobs."""

    def __init__(self, problem: Problem, options: Settings) -> None:
        super().__init__(problem, options)
        self.history = History(problem)
        self.sampler: Sampler | None = None
        self.jobs_made = 0
        self.trials_started = 0
        self._starts = deque(problem.starts)
        self._replayed: Job | None = None

    @abstractmethod
    def ask(self) -> Job | None:
        """The next job. `None` means wait for a result or, with no job running, the end.

        Returning `None` must leave later jobs unchanged, since replays skip those calls.
        """

    def tell(self, job: Job, result: Result) -> Sequence[int]:
        """Take a result, failures included, and name the trials that are now dropped."""
        self.history.finished(job, result)
        if self.sampler is not None:
            self.sampler.observe(job, result)
        return self.learn(job, result)

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        """The strategy's own part of `tell`. A failed trial is closed without being named."""
        return ()

    def checkpoints_needed(self) -> Collection[int]:
        """Jobs that a later job may continue, besides the latest of each open trial."""
        return ()

    def findings(self) -> dict[str, str]:
        """Markdown by title: what the strategy learned, beyond the best trial."""
        return {} if self.sampler is None else self.sampler.findings(self.history)

    def replay(self, job: Job) -> None:
        """Move past a job that the journal holds, as `ask` did when it made it."""
        self._replayed = job
        try:
            if self.ask() != job:
                raise SearchError(
                    f"The strategy does not repeat job {job.number} of the journal. Resume with "
                    "the settings and package versions that started the search."
                )
        finally:
            self._replayed = None

    def rng(self, *stream: int) -> np.random.Generator:
        """Randomness that depends on the seed, the next job's number and `stream` alone."""
        return np.random.default_rng([self.problem.seed, self.jobs_made, *stream])

    @property
    def trials_left(self) -> float:
        """How many more trials the budget and the size of the space allow."""
        allowed = (self.problem.trials or float("inf")) - self.trials_started
        return min(allowed, self.space.size - len(self.history.tried))

    def draw(self) -> Params | None:
        """An untried configuration: a starting point, else the sampler's, else a random one."""
        if self.trials_left <= 0:
            return None
        while self._starts:
            start = self._starts.popleft()
            if self.history.is_new(start):
                return start
        if self._replayed is not None and not (self.sampler and self.sampler.stateful):
            return self._replayed.params
        rng = self.rng()
        if self.sampler is not None and self.space.free:
            for _ in range(SAMPLER_ATTEMPTS):
                params = self.sampler.suggest(self.history, rng)
                if params is None or self.history.is_new(params):
                    return params
        return self.untried(rng)

    def untried(self, rng: np.random.Generator) -> Params | None:
        """A random configuration that was not tried yet, if there is one."""
        params = self.history.first_new(self.space.sample(rng) for _ in range(RANDOM_ATTEMPTS))
        if params is None and self.space.size < float("inf"):
            return self.history.first_new(self.space.every_point())
        return params

    def job(
        self,
        params: Params,
        budget: int | None = None,
        *,
        trial: int | None = None,
        folds: tuple[int, ...] | None = None,
        parent: int | None = None,
        last: bool | None = None,
    ) -> Job:
        """Number a job. By default it starts a trial, and ends it if at full budget."""
        full = self.problem.resource.high
        budget = full if budget is None else budget
        if trial is None:
            trial = self.trials_started
            self.trials_started += 1
        last = budget >= full if last is None else last
        job = Job(self.jobs_made, trial, params, budget, folds, parent, last)
        self.jobs_made += 1
        self.history.started(job)
        return job


class FullBudget(Strategy):
    """Trains each of a sampler's suggestions to the end."""

    def __init__(self, problem: Problem, sampler: Sampler) -> None:
        super().__init__(problem, sampler.options)
        self.sampler = sampler

    def ask(self) -> Job | None:
        params = self.draw()
        return None if params is None else self.job(params)
