"""Runs the loop on a simulated clock, for tests and benchmarks."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import replace

from prefect_hpo.core.jobs import Event, Job, Result
from prefect_hpo.hpo_strategies import loop
from prefect_hpo.hpo_strategies.loop import Round
from prefect_hpo.hpo_strategies.search import Limits, Search
from prefect_hpo.hpo_strategies.strategy import Strategy

Objective = Callable[[Job], Result]


class Simulation:
    """A search in which each job takes the `seconds` of its result. `journal` resumes one.

    The objective reports the cost of training from nothing to the job's budget. Where the
    resource continues, the parent's share is taken off.
    """

    def __init__(
        self,
        strategy: Strategy,
        objective: Objective,
        limits: Limits | None = None,
        journal: Iterable[Event] = (),
    ) -> None:
        self.now = 0.0
        self.events = list(journal)
        self.freed: set[int] = set()
        self.search = Search(strategy, limits or Limits(), lambda: self.now, self.events.append)
        self.ledger = self.search.ledger
        self._objective = objective
        self._running: list[tuple[float, int, Round]] = []
        self.search.replay(self.events[:])

    def run(self) -> "Simulation":
        loop.run_loop(self.search, self)
        return self

    def width(self) -> int:
        return self.search.problem.workers

    def sample(self, after: Round | None) -> Round | None:
        return loop.sample(self.search)

    def train(self, sampled: Round) -> None:
        job = sampled.job
        if job.parent in self.freed:
            raise LookupError(f"Job {job.number} continues job {job.parent}, which was freed.")
        result = self._objective(job)
        if self.search.problem.resource.continues:
            result = replace(result, seconds=max(result.seconds - self._paid(job.parent), 0.0))
        heapq.heappush(self._running, (self.now + result.seconds, job.number, Round(job, result)))

    def _paid(self, number: int | None) -> float:
        seconds = 0.0
        while number is not None:
            seconds += self.ledger.results[number].seconds
            number = self.ledger.jobs[number].parent
        return seconds

    def wait(self) -> Round:
        self.now, _, trained = heapq.heappop(self._running)
        seconds = trained.result.seconds if trained.result else 0.0
        return Round(trained.job, self.search.interruption(trained.job, seconds) or trained.result)

    def evaluate(self, trained: Round) -> Round:
        return loop.evaluate(self.search, trained)

    def prune(self, evaluated: Round) -> Round:
        return loop.prune(self.search, evaluated, self.freed.update)
