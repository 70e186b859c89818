"""Successive halving (Jamieson and Talwalkar, 2016), and the base of the bracket methods."""

from collections import deque

from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.core.ranking import best_first
from prefect_hpo.hpo_strategies.batches import BatchStrategy, Plan, Request
from prefect_hpo.hpo_strategies.catalog import make_sampler
from prefect_hpo.hpo_strategies.early_stopping.rungs import (
    HalvingOptions,
    RungOptions,
    opens_at_full_budget,
    rung_budgets,
)


class Brackets(BatchStrategy):
    """Runs cycles of brackets, each of which keeps the best 1/eta of its trials at every rung."""

    needs = Needs.BUDGETS

    def __init__(self, problem: Problem, options: RungOptions) -> None:
        super().__init__(problem, options)
        self.eta = options.eta
        self.budgets = rung_budgets(problem.resource, options.eta)
        self.cycles_begun = 0
        self._upcoming: deque[tuple[int, list[int]]] = deque()

    def cycle(self, halvings: int) -> list[int]:
        """How many trials each bracket starts. The first halves this often, the next once less."""
        return [self.eta**halvings]

    def plan(self, index: int) -> Plan:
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

    def bracket(self, size: int, budgets: list[int]) -> Plan:
        return self.halve([Request(budget=budgets[0])] * size, budgets[1:])

    def halve(self, requests: list[Request], higher_budgets: list[int]) -> Plan:
        for budget in higher_budgets:
            outcomes = yield requests
            order = best_first(self.problem, [result for _, result in outcomes])
            ranked = [outcomes[index][0] for index in order if outcomes[index][1].loss is not None]
            kept = max(len(outcomes) // self.eta, 1)
            self.drop(job.trial for job in ranked[kept:])
            requests = [
                Request(job.params, budget, job.trial, parent=job.number) for job in ranked[:kept]
            ]
        yield requests


class SuccessiveHalving(Brackets):
    """Repeats the one bracket that starts at the lowest budget."""

    class Options(HalvingOptions):
        pass

    def __init__(self, problem: Problem, options: HalvingOptions) -> None:
        super().__init__(problem, options)
        self.sampler = make_sampler(options.sampler, problem)
