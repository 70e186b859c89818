"""Differential evolution inside Hyperband's brackets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem, best_first
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.batches import Batches, Request
from prefect_hpo.hpo_strategies.early_stopping.halving import HalvingOptions, Hyperband
from prefect_hpo.hpo_strategies.evolution.operators import rand_1_bin
from prefect_hpo.hpo_strategies.strategy import SAMPLER_ATTEMPTS

PARENTS = 3


@dataclass(frozen=True)
class Member:
    point: Floats
    result: Result


class Population:
    """The members at one budget, which are challenged in turn once all places are filled."""

    def __init__(self, problem: Problem, places: int) -> None:
        self.problem = problem
        self.places = places
        self.members: list[Member] = []
        self._target = -1

    def next_target(self) -> int | None:
        if not self.members:
            return None
        self._target = (self._target + 1) % len(self.members)
        return self._target

    def best(self, count: int) -> list[Member]:
        order = best_first(self.problem, [member.result for member in self.members])
        return [self.members[index] for index in order[:count]]

    def offer(self, member: Member, target: int | None) -> None:
        """Fill a free place, or else replace the target (without one, the worst) if no worse."""
        if len(self.members) < self.places:
            self.members.append(member)
        elif target is None or self.problem.objectives:
            self.members.insert(0, member)
            self.members = self.best(self.places)
        elif best_first(self.problem, [member.result, self.members[target].result])[0] == 0:
            self.members[target] = member


class Dehb(Hyperband):
    """DEHB (Awad, Mallik and Hutter, 2021): Hyperband with a population at each budget.

    The first cycle fills the populations by promotion. After it, every job is a new child.
    """

    class Options(HalvingOptions):
        mutation: float = Field(0.5, gt=0, le=2, description="Scale of the parents' difference")
        crossover: float = Field(0.5, ge=0, le=1, description="Share taken from the mutant")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        # With one rung, Hyperband's counts would leave a population of one.
        least = PARENTS + 1 + (len(self.space.free) if len(self.budgets) == 1 else 0)
        self.populations = {budget: Population(problem, least) for budget in self.budgets}
        self._children: dict[int, tuple[Floats, int | None]] = {}
        self._promised = 0
        self._sampled = False

    def bracket(self, size: int, budgets: list[int]) -> Batches:
        counts = [max(size // self.eta**rung, 1) for rung in range(len(budgets))]
        for budget, count in zip(budgets, counts, strict=True):
            self.populations[budget].places = max(self.populations[budget].places, count)
        if self.cycles_begun > 1:
            return self._evolve(budgets, self._affordable(counts))
        if not self._sampled:
            self._sampled = True
            return super().bracket(size, budgets)
        child = partial(self._child, budgets[0], budgets[0], size)
        return self.halve([Request(child, budgets[0])] * size, budgets[1:])

    def _affordable(self, counts: list[int]) -> list[int]:
        """The counts within the trial budget, of which the highest rungs have first call."""
        left, allowed = self.trials_left - self._promised, []
        for count in reversed(counts):
            allowed.append(int(max(min(count, left), 0)))
            left -= count
        return allowed[::-1]

    def _evolve(self, budgets: list[int], counts: list[int]) -> Batches:
        self._promised += sum(counts)
        for budget, below, count in zip(budgets, budgets[:1] + budgets, counts, strict=False):
            self._promised -= count
            yield [Request(partial(self._child, budget, below, count), budget, last=True)] * count

    def _child(self, budget: int, below: int, pool_size: int) -> Params | None:
        """A challenger at `budget`, with parents from the best `pool_size` of the rung `below`."""
        rng, population = self.rng(1), self.populations[budget]
        target = population.next_target()
        rival = None if target is None else population.members[target]
        parents = [each for each in self.populations[below].best(pool_size) if each is not rival]
        if len(parents) < PARENTS:
            known = {id(member) for member in [rival, *parents]}
            members = (each for level in self.populations.values() for each in level.members)
            others = [member for member in members if id(member) not in known]
            parents += [others[n] for n in rng.permutation(len(others))[: PARENTS - len(parents)]]
        base = rng.random(len(self.space.free)) if rival is None else rival.point
        points = np.array([member.point for member in parents])
        for _ in range(SAMPLER_ATTEMPTS):
            point = rand_1_bin(base, points, rng, self.options.mutation, self.options.crossover)
            params = self.space.from_unit(point)
            if self.history.is_new(params):
                self._children[self.jobs_made] = point, target
                return params
        return None

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        point, target = self._children.pop(job.number, (self.space.to_unit(job.params), None))
        if result.loss is not None:
            self.populations[job.budget].offer(Member(point, result), target)
        return super().learn(job, result)
