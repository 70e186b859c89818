"""Differential evolution (Storn and Price, 1997), without a barrier between generations."""

import numpy as np
from pydantic import Field

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.hpo_strategies.evolution.genes import genes, population_size
from prefect_hpo.hpo_strategies.evolution.operators import rand_1_bin
from prefect_hpo.hpo_strategies.history import Evidence, History
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings

LEAST_POPULATION = 4


class DifferentialEvolution(Sampler):
    """Trial n challenges for seat n modulo the population, and a seat's best result holds it.

    Seats are worked out from the evidence each time, so results meet at equal budget only, in
    whatever order they arrive.
    """

    class Options(Settings):
        population: int | None = Field(None, ge=LEAST_POPULATION, description="Members")
        mutation: float = Field(0.7, gt=0, le=2, description="F, the scale of a difference")
        crossover: float = Field(0.7, ge=0, le=1, description="Share taken from the mutant")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._size = options.population or population_size(problem, 0.8, least=6)
        self._seats: dict[bytes, int] = {}

    def observe(self, job: Job, result: Result) -> None:
        self._seats[self.space.to_unit(job.params).tobytes()] = job.trial % self._size

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        evidence = history.evidence(rng, self._size)
        if len(evidence) < self._size:
            return self.space.sample(rng)
        members = np.array(
            [genes(self.space, evidence.params[row], rng) for row in self._holders(evidence)]
        )
        seat = len(history.tried) % self._size
        others = np.delete(members, seat, axis=0)
        point = rand_1_bin(
            members[seat], others, rng, self.options.mutation, self.options.crossover
        )
        return self.space.from_unit(point)

    def _holders(self, evidence: Evidence) -> list[int]:
        """The row of evidence that holds each seat."""
        order = np.argsort(evidence.losses, kind="stable").tolist()
        holders: dict[int, int] = {}
        for rank, row in enumerate(order):
            # Precedents challenged for no seat, so they are dealt out by rank.
            seat = self._seats.get(evidence.points[row].tobytes(), rank % self._size)
            holders.setdefault(seat, row)
            if len(holders) == self._size:
                break
        # A seat with no result at this budget goes to the best row that has none.
        spare = (row for row in order if row not in holders.values())
        return [holders[seat] if seat in holders else next(spare) for seat in range(self._size)]
