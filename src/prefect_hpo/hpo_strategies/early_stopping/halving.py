"""Successive halving: in brackets, as Hyperband, and with no barrier at the rungs, as ASHA."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import (
    Needs,
    Problem,
    Resource,
    best_first,
    objective_values,
    sort_key,
)
from prefect_hpo.hpo_strategies.batches import Batches, BatchStrategy, Request
from prefect_hpo.hpo_strategies.catalog import make_sampler
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.settings import Settings

# Constraint violation, how many results dominate it, loss, and order of arrival.
RankKey = tuple[float, int, float, int]


class RungOptions(Settings):
    eta: int = Field(3, ge=2, description="One trial in this many goes on to the next rung")


class HalvingOptions(RungOptions):
    sampler: str | dict[str, Any] = Field("random", description="What suggests new trials")


def rung_budgets(resource: Resource, eta: int) -> list[int]:
    """Budgets that grow by `eta` and end at the full one. Integers avoid a rounded logarithm."""
    halvings = 0
    while resource.low * eta ** (halvings + 1) <= resource.high:
        halvings += 1
    return [round(resource.high / eta**power) for power in range(halvings, -1, -1)]


class SuccessiveHalving(BatchStrategy):
    """Successive halving (Jamieson and Talwalkar, 2016): each rung keeps its best 1/eta.

    It repeats a cycle of brackets, which here is the one that starts at the lowest budget.
    """

    needs = Needs.BUDGETS

    class Options(HalvingOptions):
        pass

    def __init__(self, problem: Problem, options: HalvingOptions) -> None:
        super().__init__(problem, options)
        self.sampler = make_sampler(options.sampler, problem)
        self.eta = options.eta
        self.budgets = rung_budgets(problem.resource, options.eta)
        self.cycles_begun = 0
        self._upcoming: deque[tuple[int, list[int]]] = deque()

    def cycle(self, halvings: int) -> list[int]:
        """How many trials each bracket starts. The first halves this often, the next once less."""
        return [self.eta**halvings]

    def plan(self, index: int) -> Batches:
        if not index and self.problem.is_timed:  # So that a timeout finds a finished model.
            return self.halve([Request()], [])
        if not self._upcoming:
            self._upcoming.extend(self._fitted_cycle())
            self.cycles_begun += 1
        return self.bracket(*self._upcoming.popleft())

    def _fitted_cycle(self) -> list[tuple[int, list[int]]]:
        """Each bracket's trials and budgets, such that the last trial falls in a whole cycle."""
        left, halvings = self.trials_left, len(self.budgets) - 1
        # With few trials, the lowest rungs would pick one winner on the least evidence.
        while sum(self.cycle(halvings)) > left:
            halvings -= 1
        sizes = self.cycle(halvings)
        if left < 2 * sum(sizes):
            sizes = [size * int(left) // sum(sizes) for size in sizes]
            sizes[0] += int(left) - sum(sizes)
        budgets = self.budgets[-1 - halvings :]
        return [(size, budgets[skipped:]) for skipped, size in enumerate(sizes)]

    def bracket(self, size: int, budgets: list[int]) -> Batches:
        return self.halve([Request(budget=budgets[0])] * size, budgets[1:])

    def halve(self, requests: list[Request], higher_budgets: list[int]) -> Batches:
        for budget in higher_budgets:
            finished = yield requests
            order = best_first(self.problem, [result for _, result in finished])
            ranked = [finished[index][0] for index in order if finished[index][1].loss is not None]
            kept = max(len(finished) // self.eta, 1)
            self.drop(job.trial for job in ranked[kept:])
            best = ranked[:kept]
            requests = [Request(job.params, budget, job.trial, parent=job.number) for job in best]
        yield requests


class Hyperband(SuccessiveHalving):
    """Hyperband (Li and others, 2018): a bracket from each rung, in case early scores mislead."""

    def cycle(self, halvings: int) -> list[int]:
        # The paper's formula, which gives every bracket about the same cost, rounded up.
        return [-(-(halvings + 1) * self.eta**s // (s + 1)) for s in range(halvings, -1, -1)]


class Rung:
    """The results at one budget, best first, and the trials among them that are paused."""

    def __init__(self, problem: Problem, budget: int) -> None:
        self.problem = problem
        self.budget = budget
        self.jobs: list[Job] = []
        self._all: list[RankKey] = []
        self._paused: list[RankKey] = []
        self._points = np.empty((0, 1 + len(problem.objectives)))
        self._dominators = np.empty(0, dtype=int)

    def add(self, job: Job, result: Result) -> None:
        violation, loss = sort_key(self.problem, result)
        key = violation, 0, loss, len(self.jobs)
        self.jobs.append(job)
        insort(self._all, key)
        if result.loss is not None:
            insort(self._paused, key)
        if self.problem.objectives:
            self._count_dominators(result, feasible=violation == 0)

    def _count_dominators(self, result: Result, feasible: bool) -> None:
        # Sorting into fronts afresh would take quadratic time for every result.
        point = np.where(feasible, objective_values(self.problem, result), np.nan)
        lower, higher = self._points <= point, self._points >= point
        above, below = lower.all(axis=1), higher.all(axis=1)
        self._dominators = np.append(self._dominators + (below & ~above), (above & ~below).sum())
        self._points = np.vstack([self._points, point])
        counts = self._dominators.tolist()
        for keys in (self._all, self._paused):
            keys[:] = sorted((v, counts[n], loss, n) for v, _, loss, n in keys)

    def take_best(self, places: int) -> Job | None:
        """Removes the best paused trial, if it is within the first `places`."""
        if self._paused and bisect_left(self._all, self._paused[0]) < places:
            return self.jobs[self._paused.pop(0)[-1]]
        return None

    def take_beyond(self, places: float) -> list[Job]:
        taken = []
        while self._paused and bisect_left(self._all, self._paused[-1]) >= places:
            taken.append(self.jobs[self._paused.pop()[-1]])
        return taken


class Asha(Strategy):
    """Asynchronous successive halving (Li and others, 2020).

    It resumes a paused trial in the best 1/eta of its rung, highest rung first, or starts one.
    """

    needs = Needs.BUDGETS

    class Options(HalvingOptions):
        sampler: str | dict[str, Any] = Field("tpe", description="What suggests new trials")

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.sampler = make_sampler(options.sampler, problem)
        self._eta = options.eta
        self._most_trials = self.trials_left
        budgets = rung_budgets(problem.resource, options.eta)
        # Too few trials for every rung would leave none at full budget: start higher up.
        while options.eta ** (len(budgets) - 1) > self._most_trials:
            del budgets[0]
        self._rungs = [Rung(problem, budget) for budget in budgets]

    def ask(self) -> Job | None:
        for rung, above in reversed(list(pairwise(self._rungs))):
            paused = rung.take_best(self._places(rung))
            if paused is not None:
                budget = above.budget
                return self.job(paused.params, budget, trial=paused.trial, parent=paused.number)
        params = self.draw()
        return None if params is None else self.job(params, self._first_rung().budget)

    def _places(self, rung: Rung) -> int:
        """How many of a rung's results go on."""
        return len(rung.jobs) // self._eta

    def _first_rung(self) -> Rung:
        """Where the next trial starts. A first skips the rungs, so a timeout finds a model."""
        skips = not self.trials_started and self.problem.is_timed
        return self._rungs[-1 if skips else 0]

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        if job.last:
            return ()
        rung = next(rung for rung in self._rungs if rung.budget == job.budget)
        rung.add(job, result)
        return [each.trial for each in rung.take_beyond(self._places_in_reach(len(rung.jobs)))]

    def _places_in_reach(self, results: int) -> float:
        """The places that may yet go on. Lower trials are dropped, to free their checkpoints."""
        # Later results move a place by under half this root (one standard deviation), and no
        # rung outgrows the trial budget.
        likely = results / self._eta + 2 * math.sqrt(results)
        if math.isinf(self._most_trials):
            return likely
        return min(likely, self._most_trials // self._eta)
