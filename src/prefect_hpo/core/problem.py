"""Everything that a strategy may know about a search, and how that ranks results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.space import Floats, Params, Space

ResourceKind = Literal["iterations", "rows", "folds"]


class Needs(StrEnum):
    """What a strategy asks of training. The rest of the package reads only the properties."""

    FITS = "fits"
    BUDGETS = "budgets"
    CHECKPOINTS = "checkpoints"
    FOLDS = "folds"
    RACES = "races"

    @property
    def partial_budgets(self) -> bool:
        """Jobs must be able to stop short of the full budget, of whatever resource."""
        return self in (Needs.BUDGETS, Needs.CHECKPOINTS)

    @property
    def checkpoints(self) -> bool:
        """Iterations must leave a checkpoint that other parameters can continue."""
        return self is Needs.CHECKPOINTS

    @property
    def repeated_folds(self) -> bool:
        """Jobs score single folds, also of reshuffled repeats."""
        return self is Needs.FOLDS

    @property
    def races(self) -> bool:
        """A table's jobs heed their bars, and a function's budget is used if it has one."""
        return self is Needs.RACES


@dataclass(frozen=True)
class Resource:
    """What a job's budget counts, and its range. A trial is complete at `high`."""

    kind: ResourceKind = "iterations"
    low: int = 1
    high: int = 1

    @property
    def continues(self) -> bool:
        """Whether a job pays only for the budget that it adds to its parent's."""
        return self.kind != "rows"


@dataclass(frozen=True)
class Precedent:
    """A configuration scored elsewhere. Losses compare only within one `source`."""

    params: Params
    loss: float
    source: str


@dataclass(frozen=True)
class Prior:
    """How one model's `configurations` did on other tables. `losses` has a row for each table."""

    configurations: Sequence[Params]
    losses: Sequence[Sequence[float]]
    log_costs: Sequence[float]


@dataclass(frozen=True)
class Guidance:
    """What is known of a table's models before the search.

    `guesses` are worth trying early. Training settles the `pinned` parameters itself, so a
    suggestion leaves them at these values. `family` is the parameter that picks one of several
    models, and `priors` has an entry for each of those that other tables were fitted with.
    """

    guesses: tuple[Params, ...] = ()
    pinned: Params = field(default_factory=dict)
    family: str | None = None
    priors: tuple[Prior, ...] = ()


@dataclass(frozen=True)
class Problem:
    """A search from the strategy's side.

    `trials` is the most that may be started, or `None` when only time ends the search.
    `starts` are tried first. `structural` parameters cannot change once a checkpoint exists.
    `objectives` names measures to minimise beside the loss; `constraints` caps measures.
    """

    space: Space
    seed: int = 0
    trials: int | None = None
    workers: int = 1
    resource: Resource = field(default_factory=Resource)
    folds: int = 1
    starts: tuple[Params, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    structural: frozenset[str] = frozenset()
    objectives: tuple[str, ...] = ()
    constraints: Mapping[str, float] = field(default_factory=dict)
    guidance: Guidance = field(default_factory=Guidance)

    @property
    def is_timed(self) -> bool:
        """Whether time alone ends the search. If not, the seed fixes it and seconds are ignored."""
        return self.trials is None

    def violation(self, result: Result) -> float:
        """How far a result is past the constraints, relative to them; 0 if it meets them."""
        return sum(
            max(result.measures[name] - limit, 0.0) / (abs(limit) or 1.0)
            for name, limit in self.constraints.items()
        )


def sort_key(problem: Problem, result: Result) -> tuple[float, float]:
    """Results within the constraints first, by loss; then the others; failures last."""
    if result.loss is None:
        return math.inf, math.inf
    return problem.violation(result), result.loss


def objective_values(problem: Problem, result: Result) -> list[float]:
    """The loss and each further objective; all NaN for a failure."""
    if result.loss is None:
        return [math.nan] * (1 + len(problem.objectives))
    return [result.loss, *(result.measures[name] for name in problem.objectives)]


def non_dominated(points: Floats) -> NDArray[np.bool_]:
    """Marks each row that no other row beats in one column and matches or beats in the rest."""
    kept = np.ones(len(points), dtype=bool)
    for index in np.lexsort(points.T[::-1]):
        if kept[index]:
            point = points[index]
            kept &= (points < point).any(axis=1) | (points == point).all(axis=1)
    return kept


def best_first(problem: Problem, results: Sequence[Result]) -> list[int]:
    """Indices of equal-budget results from best to worst; front by front with more objectives."""
    keys = [sort_key(problem, result) for result in results]
    order = sorted(range(len(results)), key=keys.__getitem__)
    if not problem.objectives:
        return order
    left = np.array([index for index in order if keys[index][0] == 0], dtype=int)
    points = np.array([objective_values(problem, result) for result in results])
    fronts: list[int] = []
    while len(left):
        front = non_dominated(points[left])
        fronts += left[front].tolist()
        left = left[~front]
    return fronts + order[len(fronts) :]
