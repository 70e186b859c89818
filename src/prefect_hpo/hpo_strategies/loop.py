"""The one loop: sample, train, evaluate, prune.

Flows run these steps as Prefect tasks. The simulator runs them as plain functions.
"""

from collections.abc import Callable
from typing import Protocol

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.hpo_strategies.search import Search

SHORT_SECONDS = 1.0
ROUND_SECONDS = 4.0
SOLO_JOBS = 8


class Round:
    """One pass through the four steps: the latest job, its result, and those carried before it.

    A plain class, made afresh by each step, since Prefect draws its edges by object identity.
    """

    def __init__(
        self, job: Job, result: Result | None = None, carried: tuple[Job, ...] = ()
    ) -> None:
        self.job = job
        self.result = result
        self.carried = carried


def sample(search: Search) -> Round | None:
    job = search.ask()
    return None if job is None else Round(job)


def train(search: Search, sampled: Round, fit: Callable[[Job], Result]) -> Round:
    """Fit the job, and while jobs are short, the next ones too.

    Carried jobs are scored and told on the spot, so the strategy sees the same order of calls
    however the jobs fall into rounds.
    """
    began = search.elapsed
    job, carried = sampled.job, sampled.carried
    while True:
        result = fit(job)
        is_solo = job.number < SOLO_JOBS or result.seconds >= SHORT_SECONDS
        # An idle worker gets work only between rounds, so it ends this one.
        if is_solo or search.starved or search.elapsed - began >= ROUND_SECONDS:
            return Round(job, result, carried)
        search.score(job, result)
        search.tell(job)
        if (following := search.ask()) is None:
            return Round(job, None, carried)
        job, carried = following, (*carried, job)


def evaluate(search: Search, trained: Round) -> Round:
    result = None if trained.result is None else search.score(trained.job, trained.result)
    return Round(trained.job, result, trained.carried)


def prune(search: Search, evaluated: Round, free: Callable[[list[int]], None]) -> Round:
    if evaluated.result is not None:
        search.tell(evaluated.job)
    free(search.free_checkpoints())
    return Round(evaluated.job, evaluated.result, evaluated.carried)


class Steps(Protocol):
    """How the four steps are run. `train` only starts a round; `wait` gives the next to end.

    `width` is how many rounds can run at once. `wait` gives nothing if that grows first.
    """

    def width(self) -> int: ...
    def sample(self, after: Round | None) -> Round | None: ...
    def train(self, sampled: Round) -> None: ...
    def wait(self) -> Round | None: ...
    def evaluate(self, trained: Round) -> Round: ...
    def prune(self, evaluated: Round) -> Round: ...


def run_loop(search: Search, steps: Steps) -> Round | None:
    """Keep every worker busy until the search ends, and return its last round."""
    running, latest = 0, None
    while True:
        while running < steps.width():
            if (sampled := steps.sample(latest)) is None:
                break
            steps.train(sampled)
            running += 1
        if not running:
            search.end()
            return latest
        if trained := steps.wait():
            latest = steps.prune(steps.evaluate(trained))
            running -= 1
