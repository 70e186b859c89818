"""Lets a synchronous method be written as a generator that yields batches of work."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.settings import Settings


@dataclass(frozen=True)
class Request:
    """A request for a job, with the arguments of `Strategy.job`.

    A new trial without `params`, or with ones tried already, gets them from `Strategy.draw` when
    a worker is free. It is skipped if the trial budget or the space is used up. A function in
    place of `params` is called at that moment too, once no starting point is left to try.
    """

    params: Params | Callable[[], Params | None] | None = None
    budget: int | None = None
    trial: int | None = None
    folds: tuple[int, ...] | None = None
    parent: int | None = None
    last: bool | None = None


Finished = tuple[Job, Result]
Batches = Generator[list[Request], list[Finished], None]


class _Runner:
    """Steps one generator through its batches, and holds the batch that it waits for."""

    def __init__(self, plan: Batches) -> None:
        self.plan = plan
        self.queue = deque(next(plan, []))
        self.running = 0
        self.finished: list[Finished] = []
        self.advance()

    def advance(self) -> None:
        while not self.queue and not self.running:
            finished = sorted(self.finished, key=lambda each: each[0].number)
            self.finished = []
            try:
                self.queue.extend(self.plan.send(finished))
            except StopIteration:
                return


class BatchStrategy(Strategy):
    """Runs plans: generators that yield requests and get back the results, in order of request.

    Older plans go first. A worker that they leave idle starts the next plan, if there is one.
    """

    def __init__(self, problem: Problem, options: Settings) -> None:
        super().__init__(problem, options)
        self._runners: list[_Runner] = []
        self._owners: dict[int, _Runner] = {}
        self._dropped: list[int] = []
        self._plans_made = 0
        self._sampler_is_spent = False

    @abstractmethod
    def plan(self, index: int) -> Batches | None:
        """The plan with this index, counted from 0, or `None` if there are no more."""

    def drop(self, trials: Iterable[int]) -> None:
        """Mark trials that a plan will not continue."""
        self._dropped.extend(trials)

    @property
    def can_start_trials(self) -> bool:
        return self.trials_left > 0 and not self._sampler_is_spent

    def ask(self) -> Job | None:
        for runner in self._runners:
            job = self._next_job(runner)
            if job is not None:
                return job
        self._runners = [runner for runner in self._runners if runner.running]
        if not self.can_start_trials:
            return None
        if (plan := self.plan(self._plans_made)) is None:
            return None
        self._plans_made += 1
        self._runners.append(_Runner(plan))
        return self._next_job(self._runners[-1])

    def _next_job(self, runner: _Runner) -> Job | None:
        while runner.queue:
            request = runner.queue.popleft()
            if (params := self._params_for(request)) is None:
                runner.advance()
                continue
            job = self.job(
                params,
                request.budget,
                trial=request.trial,
                folds=request.folds,
                parent=request.parent,
                last=request.last,
            )
            runner.running += 1
            self._owners[job.number] = runner
            return job
        return None

    def _params_for(self, request: Request) -> Params | None:
        if request.trial is None and self.trials_left <= 0:
            return None
        params = request.params
        if callable(params):
            params = None if self._starts else params()
        continues = request.trial is not None or request.parent is not None
        if params is not None and (continues or self.history.is_new(params)):
            return params
        # In a replay, a journal that goes on with an old trial shows that the sampler had run out.
        ran_out = self._replayed is not None and self._replayed.trial < self.trials_started
        params = None if self._sampler_is_spent or ran_out else self.draw()
        self._sampler_is_spent = params is None
        return params

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        runner = self._owners.pop(job.number)
        runner.running -= 1
        runner.finished.append((job, result))
        self._skip_impossible(runner)
        runner.advance()
        dropped, self._dropped = self._dropped, []
        return dropped

    def _skip_impossible(self, runner: _Runner) -> None:
        # Done here as well as in `ask`, so that the drops it leads to come with this result.
        if self.trials_left <= 0:
            runner.queue = deque(each for each in runner.queue if each.trial is not None)

    def checkpoints_needed(self) -> Collection[int]:
        queued = (request for runner in self._runners for request in runner.queue)
        return {request.parent for request in queued if request.parent is not None}
