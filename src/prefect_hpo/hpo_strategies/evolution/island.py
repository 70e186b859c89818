"""Runs `lineage` a generation at a time, for objectives that are cheap in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.hpo_strategies.evolution.lineage import Lineage
from prefect_hpo.hpo_strategies.history import History

BARREN_GENERATIONS = 10


@dataclass(frozen=True)
class Island:
    """`problem.trials` is the most evaluations. `reference` scales the mutations."""

    options: Lineage.Options
    reference: Sequence[Params] = ()

    def evolve(
        self,
        problem: Problem,
        judge: Callable[[list[Params]], Sequence[Result]],
        count: int,
    ) -> tuple[list[tuple[Job, Result]], int]:
        """Up to `count` distinct optima, best first, and the evaluations used.

        The problem's starts found lineages beside the fresh individuals.
        """
        lineage, history = Lineage(problem, self.options, self.reference), History(problem)
        rng, budget = np.random.default_rng(problem.seed), problem.trials or 0
        individuals, barren = iter(problem.starts), 0
        while len(history.tried) < budget and barren < BARREN_GENERATIONS:
            jobs = []
            for params in individuals:
                if (number := len(history.tried)) < budget and history.is_new(params):
                    # The sampler keeps what it needs of the results, so the history gets none.
                    history.started(job := Job(number, number, params))
                    jobs.append(job)
            results = judge([job.params for job in jobs]) if jobs else []
            for job, result in zip(jobs, results, strict=True):
                lineage.observe(job, result)
            barren = 0 if jobs else barren + 1
            individuals = lineage.generation(history, rng)
        return lineage.optima(count), len(history.tried)
