"""Evolution with no barrier between generations: genetic and differential."""

import numpy as np
from pydantic import Field

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.evolution import operators
from prefect_hpo.hpo_strategies.sampler import Evidence, History, Sampler
from prefect_hpo.study.settings import Settings

BLEND_MARGIN = 0.3
LEAST_STEP, MOST_STEP = 0.03, 0.3
LEAST_POPULATION = 4


class Genetic(Sampler):
    """A genetic algorithm over mixed parameters, whose population is the best trials so far."""

    class Options(Settings):
        population: int | None = Field(None, ge=2, description="How many of the best may breed")
        crossover: float = Field(0.9, ge=0, le=1, description="Chance that a child has two parents")
        mutation: float | None = Field(
            None, ge=0, le=1, description="Chance that a parameter mutates; by default one in d"
        )

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._size = options.population or operators.population_size(problem, 1.2, least=4)
        self._unordered = operators.unordered(self.space)

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        evidence = history.evidence(rng, self._size)
        if len(evidence) < self._size:
            return self.space.sample(rng)
        population = evidence.order[: self._size]
        weights = 1 / np.arange(1, self._size + 1)
        parents = rng.choice(population, 2, replace=False, p=weights / weights.sum())
        child, mate = (operators.genes(self.space, evidence.params[row], rng) for row in parents)
        if rng.random() < self.options.crossover:
            child = self._cross(child, mate, rng)
        return self.space.from_unit(self._mutate(child, rng))

    def _cross(self, first: Floats, second: Floats, rng: np.random.Generator) -> Floats:
        """A child with either parent's choices, and numbers between theirs or a little beyond."""
        shares = rng.uniform(-BLEND_MARGIN, 1 + BLEND_MARGIN, len(first))
        shares[self._unordered] = shares[self._unordered] > 0.5
        return operators.reflect(first + shares * (second - first))

    def _mutate(self, point: Floats, rng: np.random.Generator) -> Floats:
        width = len(point)
        chance = 1 / max(width, 2) if self.options.mutation is None else self.options.mutation
        # Steps of many sizes both refine and escape, with no schedule to set.
        steps = rng.normal(0, np.exp(rng.uniform(np.log(LEAST_STEP), np.log(MOST_STEP), width)))
        mutant = np.where(self._unordered, rng.random(width), operators.reflect(point + steps))
        return np.where(rng.random(width) < chance, mutant, point)


class DifferentialEvolution(Sampler):
    """Differential evolution (Storn and Price, 1997), with the rand/1/bin step.

    Trial n challenges for slot n modulo the population, and a slot's best result holds it.
    Slots are worked out from the evidence each time, so results meet at equal budget only, in
    whatever order they arrive.
    """

    class Options(Settings):
        population: int | None = Field(None, ge=LEAST_POPULATION, description="Members")
        mutation: float = Field(0.7, gt=0, le=2, description="F, the scale of a difference")
        crossover: float = Field(0.7, ge=0, le=1, description="Share taken from the mutant")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._size = options.population or operators.population_size(problem, 0.8, least=6)
        self._slots: dict[bytes, int] = {}

    def observe(self, job: Job, result: Result) -> None:
        self._slots[self.space.to_unit(job.params).tobytes()] = job.trial % self._size

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        evidence = history.evidence(rng, self._size)
        if len(evidence) < self._size:
            return self.space.sample(rng)
        holders = [evidence.params[row] for row in self._holders(evidence)]
        members = np.array([operators.genes(self.space, params, rng) for params in holders])
        slot = len(history.tried) % self._size
        others = np.delete(members, slot, axis=0)
        mutation, crossover = self.options.mutation, self.options.crossover
        return self.space.from_unit(
            operators.rand_1_bin(members[slot], others, rng, mutation, crossover)
        )

    def _holders(self, evidence: Evidence) -> list[int]:
        """The row of evidence that holds each slot."""
        order = evidence.order.tolist()
        holders: dict[int, int] = {}
        for rank, row in enumerate(order):
            # Precedents challenged for no slot, so they are dealt out by rank.
            slot = self._slots.get(evidence.points[row].tobytes(), rank % self._size)
            holders.setdefault(slot, row)
            if len(holders) == self._size:
                break
        # A slot with no result at this budget goes to the best row that has none.
        spare = (row for row in order if row not in holders.values())
        return [holders[slot] if slot in holders else next(spare) for slot in range(self._size)]
