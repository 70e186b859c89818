"""Successive halving and Hyperband, and the rungs that all halving schedulers share."""

from collections import deque
from typing import Any

from pydantic import Field

from prefect_hpo.core.problem import Needs, Problem, Resource
from prefect_hpo.core.ranking import best_first
from prefect_hpo.hpo_strategies.batches import Batches, BatchStrategy, Request
from prefect_hpo.hpo_strategies.catalog import make_sampler
from prefect_hpo.study.settings import Settings


class RungOptions(Settings):
    eta: int = Field(3, ge=2, description="One trial in this many goes on to the next rung")


class HalvingOptions(RungOptions):
    sampler: str | dict[str, Any] = Field("random", description="What suggests new trials")


def opens_at_full_budget(problem: Problem) -> bool:
    """Whether the first trial skips the rungs, so that a timeout finds a finished model."""
    return problem.trials is None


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
        if not index and opens_at_full_budget(self.problem):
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
            requests = [
                Request(job.params, budget, job.trial, parent=job.number) for job in ranked[:kept]
            ]
        yield requests


class Hyperband(SuccessiveHalving):
    """Hyperband (Li and others, 2018): a bracket from each rung, in case early scores mislead."""

    def cycle(self, halvings: int) -> list[int]:
        # The paper's formula, which gives every bracket about the same cost, rounded up.
        return [-(-(halvings + 1) * self.eta**s // (s + 1)) for s in range(halvings, -1, -1)]
