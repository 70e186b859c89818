"""A steady-state genetic algorithm over mixed parameters."""

import numpy as np
from pydantic import Field

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.evolution.genes import genes, population_size, reflect, unordered
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings

BLEND_MARGIN = 0.3
LEAST_STEP, MOST_STEP = 0.03, 0.3


class Genetic(Sampler):
    """Each child replaces the worst member if it is better: the population is the best so far."""

    class Options(Settings):
        population: int | None = Field(None, ge=2, description="How many of the best may breed")
        crossover: float = Field(0.9, ge=0, le=1, description="Chance that a child has two parents")
        mutation: float | None = Field(
            None, ge=0, le=1, description="Chance that a parameter mutates; by default one in d"
        )

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._size = options.population or population_size(problem, 1.2, least=4)
        self._unordered = unordered(self.space)

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        evidence = history.evidence(rng, self._size)
        if len(evidence) < self._size:
            return self.space.sample(rng)
        population = np.argsort(evidence.losses, kind="stable")[: self._size]
        weights = 1 / np.arange(1, self._size + 1)
        parents = rng.choice(population, 2, replace=False, p=weights / weights.sum())
        child, mate = (genes(self.space, evidence.params[row], rng) for row in parents)
        if rng.random() < self.options.crossover:
            child = self._cross(child, mate, rng)
        return self.space.from_unit(self._mutate(child, rng))

    def _cross(self, first: Floats, second: Floats, rng: np.random.Generator) -> Floats:
        """A choice comes from either parent; a number from between them or a little beyond."""
        shares = rng.uniform(-BLEND_MARGIN, 1 + BLEND_MARGIN, len(first))
        shares[self._unordered] = shares[self._unordered] > 0.5
        return reflect(first + shares * (second - first))

    def _mutate(self, point: Floats, rng: np.random.Generator) -> Floats:
        width = len(point)
        chance = 1 / max(width, 2) if self.options.mutation is None else self.options.mutation
        # Steps of many sizes both refine and escape, with no schedule to set.
        steps = rng.normal(0, np.exp(rng.uniform(np.log(LEAST_STEP), np.log(MOST_STEP), width)))
        mutant = np.where(self._unordered, rng.random(width), reflect(point + steps))
        return np.where(rng.random(width) < chance, mutant, point)
