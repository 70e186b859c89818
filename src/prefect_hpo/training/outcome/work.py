"""Evolves islands, refines their optima into proposals, and sets those beside real rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params, Range
from prefect_hpo.study.outcome import OutcomeSpec
from prefect_hpo.training.outcome.features import Separation
from prefect_hpo.training.outcome.landscape import Landscape

Judge = Callable[[list[Params]], Sequence[Result]]
Evolve = Callable[[Problem, Judge, int], tuple[list[tuple[Job, Result]], int]]
OPTIMA_PER_PROPOSAL = 4
BEST_REAL_ROWS = 60
FOUNDERS = 15
NEAR_AN_END = 0.15
MOST_ENDS_TRIED = 10


class OutcomeWork(Work):
    """Evolves one island in each job, and afterwards makes proposals of their optima.

    `evolve` runs lineages on a problem, and gives their optima and the evaluations used.
    """

    def __init__(
        self, settings: OutcomeSpec, landscape: Landscape, evolve: Evolve, seed: int
    ) -> None:
        self.settings, self.landscape, self._evolve, self._seed = settings, landscape, evolve, seed
        self.features = landscape.features
        self._separation = Separation(self.features)
        self._best_real = self._best_real_inputs()

    def _best_real_inputs(self) -> list[Params]:
        """The best real rows, as founders: among many features, uniform draws miss the data."""
        landscape, space = self.landscape, self.features.space
        outside = (~self.features.allowed(landscape.known)).sum(axis=1)
        keys = landscape.shortfalls(landscape.known_values), outside, landscape.known_violations > 0
        ranked = landscape.known.iloc[np.lexsort(keys)][list(space.dimensions)].drop_duplicates()
        return [space.adapt(row) for row in ranked[:BEST_REAL_ROWS].to_dict("records")]

    def judge(self, inputs: list[Params], taken: pd.DataFrame | None = None) -> list[Result]:
        """Scores a batch in one call to the model. Lying near a `taken` row is a violation."""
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
        """Tries inputs at the bounds that they are near, which mutations only bounce off."""
        ranges = {n: d for n, d in self.features.space.dimensions.items() if isinstance(d, Range)}
        units = {name: each.to_unit(inputs[name]) for name, each in ranges.items()}
        near = [name for name, unit in units.items() if 0 < min(unit, 1 - unit) < NEAR_AN_END]
        ends = near[:MOST_ENDS_TRIED]
        for name in ends:
            moved = {**inputs, name: ranges[name].from_unit(round(units[name]))}
            (result,) = judge([moved])
            if result.loss is not None and result.loss < loss and not result.measures["violation"]:
                inputs, loss = moved, result.loss
        return loss, inputs, len(ends)


class RealRows:
    """Describes proposals and reference rows as plain data. The table's first row is row 1."""

    def __init__(self, landscape: Landscape, numbers: list[int], targets: pd.Series | None) -> None:
        self.landscape, self._numbers, self._targets = landscape, numbers, targets
        self._features = features = landscape.features
        self._whole = {n for n, entry in features.schema.items() if entry.get("dtype") == "int64"}
        self._whole |= {
            n for n, d in features.space.dimensions.items() if isinstance(d, Range) and d.integer
        }

    def beside(self, inputs: list[Params]) -> list[dict[str, Any]]:
        landscape, rows = self.landscape, self._features.rows(inputs)
        figures = {
            "value": landscape.values(rows),
            "penalty": landscape.penalties(rows),
            "strangeness": landscape.strangeness(rows),
        }
        searched = rows[[name for name in rows if name != self._features.over]]
        return [
            {
                "inputs": self._inputs(searched, place),
                **{name: float(column[place]) for name, column in figures.items()},
                "nearest": self._described(self._features.real, nearest),
            }
            for place, nearest in enumerate(landscape.strangeness.nearest(rows))
        ]

    def best(self) -> dict[str, Any] | None:
        landscape = self.landscape
        shortfalls = landscape.shortfalls(landscape.known_values)
        allowed = self._features.allowed(landscape.known).all(axis=1).to_numpy()
        fair = np.flatnonzero(allowed & (landscape.known_violations == 0) & np.isfinite(shortfalls))
        if not len(fair):
            return None
        return self._described(landscape.known, fair[shortfalls[fair].argmin()])

    def _described(self, rows: pd.DataFrame, place: int) -> dict[str, Any]:
        return {
            "row": self._numbers[place],
            "inputs": self._inputs(rows, place),
            "value": _plain(self.landscape.values(rows.iloc[[place]])[0]),
            "target": None if self._targets is None else _plain(self._targets.iloc[place]),
        }

    def _inputs(self, rows: pd.DataFrame, place: int) -> dict[str, Any]:
        values = {name: _plain(rows[name].iloc[place]) for name in rows}
        whole = (n for n, v in values.items() if n in self._whole and v is not None and not v % 1)
        return values | {name: int(values[name]) for name in whole}


def _plain(value: Any) -> Any:
    if pd.isna(value):
        return None
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else value
