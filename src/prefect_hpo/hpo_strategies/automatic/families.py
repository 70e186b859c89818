"""Which model family gets the next trial, and the candidates for that trial."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from prefect_hpo.core.dimensions import Value
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.ranking import sort_key
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.automatic.transfer import ORCHESTRATION_SECONDS, is_timed
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding

WAIT_PER_RANK = 3
GOOD_POINTS = 3
CANDIDATES = 256
STEP = 0.2
# Steps reflect off the ends of ranges, where the best values often are. This puts some on them.
STRETCH = 1.1
LEAST_STEP = 0.12
NEAR_SHARE = 0.2


@dataclass
class _Spending:
    best: tuple[float, float] = (math.inf, math.inf)
    since_gain: float = 0.0
    latest: float = 0.0


class FamilyScheduler:
    """Orders the model families by what each has spent since it last improved, and by rank."""

    def __init__(self, problem: Problem, name: str) -> None:
        self.problem, self.name = problem, name
        self._spending = {value: _Spending() for value in problem.space.dimensions[name].grid(1)}

    def observe(self, job: Job, result: Result) -> None:
        spending = self._spending[job.params[self.name]]
        spending.latest = max(len(result.fold_losses), 1)
        if is_timed(self.problem):
            spending.latest = result.seconds + ORCHESTRATION_SECONDS
        spending.since_gain += spending.latest
        key = sort_key(self.problem, result)
        if key < spending.best:
            spending.best, spending.since_gain = key, 0.0

    def by_priority(self, pending: list[Params]) -> list[Value]:
        running = Counter(params[self.name] for params in pending)
        by_loss = sorted(self._spending.items(), key=lambda item: item[1].best)
        prices = {
            value: (own.since_gain + own.latest * (1 + running[value])) * WAIT_PER_RANK**rank
            for rank, (value, own) in enumerate(by_loss)
        }
        return sorted(prices, key=prices.__getitem__)


@dataclass(frozen=True)
class FamilyTrials:
    """One family's finished and running trials as unit points, and its `pinned` columns."""

    encoding: Encoding
    family: Value
    points: Floats
    losses: Floats
    pending: Floats
    pinned: dict[int, float]

    @property
    def good(self) -> Floats:
        return self.points[np.argsort(self.losses, kind="stable")[:GOOD_POINTS]]

    def pin(self, points: Floats) -> Floats:
        points = points.copy()
        points[:, list(self.pinned)] = list(self.pinned.values())
        return points

    def features(self, points: Floats) -> Floats:
        return self.encoding.features(self.pin(points))

    def steps_from(self, points: Floats, rng: np.random.Generator) -> Floats:
        origins = points[rng.integers(len(points), size=CANDIDATES)]
        moved = self.encoding.perturb(origins, STEP, 0.5, rng)
        return self.encoding.snap(0.5 + STRETCH * (moved - 0.5))

    def ranked(self, candidates: Floats, score: Callable[[Floats], Floats]) -> Floats:
        """The candidates by score. Those beside a trial come last: they would only fit noise."""
        tried = self.features(np.concatenate([self.points, self.pending]))
        distances = cdist(self.features(candidates), tried).min(axis=1, initial=1.0)
        is_near = distances < min(LEAST_STEP, float(np.quantile(distances, NEAR_SHARE)))
        return candidates[np.lexsort((-score(candidates), is_near))]
