"""A job evolves one island. Afterwards, the islands' optima are refined into proposals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.dimensions import Range
from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.study.outcome import OutcomeSpec
from prefect_hpo.training.outcome.distances import Separation
from prefect_hpo.training.outcome.landscape import Landscape

Judge = Callable[[list[Params]], Sequence[Result]]
Evolve = Callable[[Problem, Judge, int], tuple[list[tuple[Job, Result]], int]]
OPTIMA_PER_PROPOSAL = 4
BEST_REAL_ROWS = 60
FOUNDERS = 15
NEAR_AN_END = 0.15
MOST_ENDS_TRIED = 10


class OutcomeWork(Work):
    """`evolve` runs lineages on a problem, and gives their optima and the evaluations used."""

    def __init__(
        self, settings: OutcomeSpec, landscape: Landscape, evolve: Evolve, seed: int
    ) -> None:
        self.settings, self.landscape, self._evolve, self._seed = settings, landscape, evolve, seed
        self.features = landscape.features
        self._separation = Separation(self.features)
        self._best_real = self._best_real_inputs()

    def _best_real_inputs(self) -> list[Params]:
        """Among many features, a uniform draw is never near the data, so real rows found too."""
        landscape, space = self.landscape, self.features.space
        outside = (~self.features.allowed(landscape.known)).sum(axis=1)
        keys = landscape.shortfalls(landscape.known_values), outside, landscape.known_violations > 0
        ranked = landscape.known.iloc[np.lexsort(keys)][list(space.dimensions)].drop_duplicates()
        return [space.adapt(row) for row in ranked[:BEST_REAL_ROWS].to_dict("records")]

    def judge(self, inputs: list[Params], taken: pd.DataFrame | None = None) -> list[Result]:
        """One call to the model for the whole batch. Lying near a `taken` row is a violation."""
        landscape, rows = self.landscape, self.features.rows(inputs)
        losses = landscape.shortfalls(landscape.values(rows)) + landscape.penalties(rows)
        violations = landscape.violations(rows)
        if taken is not None:
            violations += np.maximum(self.settings.separation - self._separation(rows, taken), 0)
        return [
            Result(loss, measures={"violation": violation})
            if np.isfinite(loss + violation)
            else Result(error="The value is not a finite number.")
            for loss, violation in zip(losses.tolist(), violations.tolist(), strict=True)
        ]

    def _problem(self, stream: Sequence[int], evaluations: int, starts: list[Params]) -> Problem:
        seed = int(np.random.default_rng([self._seed, *stream]).integers(2**31))
        limits = {"violation": 0.0}
        space = self.features.space
        return Problem(space, seed, evaluations, starts=tuple(starts), constraints=limits)

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        settings = self.settings
        founders = self._best_real[job.trial :: settings.islands][:FOUNDERS]
        problem = self._problem([0, job.trial], settings.evaluations_per_island, founders)
        optima, used = self._evolve(problem, self.judge, OPTIMA_PER_PROPOSAL * settings.count)
        if not optima:
            cause = "No input met the constraints. Loosen them, or widen the bounds."
            return Result(error=cause), None
        found = {"optima": [each.params for each, _ in optima]}
        return Result(optima[0][1].loss, measures={"evaluations": used}, details=found), None

    def propose(self, optima: list[Params]) -> tuple[list[Params], int]:
        """The proposals, best first, and the evaluations used.

        Clusters alone may split one hill into near twins. So each proposal in turn is evolved
        from the best optima left, at a distance from those before it.
        """
        settings, spent = self.settings, len(optima)
        losses = [result.loss or 0.0 for result in self.judge(optima)]
        ranked = [optima[row] for row in np.argsort(losses, kind="stable")]
        candidates = self.features.rows(ranked)
        each = settings.evaluations_per_proposal - len(optima) // settings.count - 1
        proposals: list[tuple[float, Params]] = []
        while len(proposals) < settings.count:
            taken = self.features.rows([inputs for _, inputs in proposals])
            apart = np.flatnonzero(self._separation(candidates, taken) >= settings.separation)
            founders = [ranked[row] for row in apart[:FOUNDERS]]
            budget = max(each - MOST_ENDS_TRIED, FOUNDERS)
            judge = partial(self.judge, taken=taken)
            found, used = self._evolve(self._problem([1, len(taken)], budget, founders), judge, 1)
            spent += used
            if not found:
                break
            loss, inputs, tried = self._at_ends(found[0][0].params, found[0][1].loss or 0.0, judge)
            proposals.append((loss, inputs))
            spent += tried
        return [inputs for _, inputs in sorted(proposals, key=lambda pair: pair[0])], spent

    def _at_ends(self, inputs: Params, loss: float, judge: Judge) -> tuple[float, Params, int]:
        """Mutations bounce off the bounds, so an optimum on one is approached but never reached."""
        ends = [
            (name, each.from_unit(round(unit)))
            for name, each in self.features.space.dimensions.items()
            if isinstance(each, Range)
            and 0 < min(unit := each.to_unit(inputs[name]), 1 - unit) < NEAR_AN_END
        ][:MOST_ENDS_TRIED]
        for name, end in ends:
            (result,) = judge([moved := {**inputs, name: end}])
            if result.loss is not None and result.loss < loss and not result.measures["violation"]:
                inputs, loss = moved, result.loss
        return loss, inputs, len(ends)
