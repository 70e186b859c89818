"""Radial basis function interpolation, searched near the best point."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.base import ModelSampler
from prefect_hpo.hpo_strategies.sampler import Evidence

PREDICTION_WEIGHTS = (0.3, 0.5, 0.8, 0.95)
CANDIDATES_PER_DIMENSION = 100
MOST_CANDIDATES = 2000
FIRST_RADIUS = 0.2
LEAST_RADIUS = FIRST_RADIUS / 2**6
SUCCESSES_TO_GROW = 3
LEAST_GAIN = 1e-3
LEAST_DISTANCE = 1e-3
MOST_EVIDENCE = 400
TRIALS_WITHOUT_A_BUDGET = 500
RIDGE = 1e-8


@dataclass(frozen=True)
class Descent:
    """The current attempt: the row of the evidence where it began, and its radius by now."""

    start: int
    radius: float


def trace_descent(losses: Floats, design: int, patience: int, borrowed: int = 0) -> Descent:
    """Replays the radius rule. An attempt whose radius has collapsed gives way to a new one."""
    start, radius, streak, best = 0, FIRST_RADIUS, 0, math.inf
    for row, loss in enumerate(losses.tolist()[borrowed:], borrowed):
        if row >= start + design and best < math.inf:
            gained = loss < best - LEAST_GAIN * abs(best)
            streak = max(streak, 0) + 1 if gained else min(streak, 0) - 1
        best = min(best, loss)
        if streak == SUCCESSES_TO_GROW:
            radius, streak = min(2 * radius, FIRST_RADIUS), 0
        elif streak == -patience:
            radius, streak = radius / 2, 0
        if radius < LEAST_RADIUS:
            start, radius, best = row + 1, FIRST_RADIUS, math.inf
    return Descent(start, radius)


def interpolate(known: Floats, targets: Floats, wanted: Floats, distances: Floats) -> Floats:
    """A cubic kernel with a linear tail, given the `distances` from `wanted` to `known`.

    SciPy's interpolator refuses a singular tail, which every choice's features make.
    """
    tail = np.column_stack([np.ones(len(known)), known])
    system = np.block(
        [
            [cdist(known, known) ** 3 + RIDGE * np.eye(len(known)), tail],
            [tail.T, -RIDGE * np.eye(tail.shape[1])],
        ]
    )
    solved = np.linalg.solve(system, np.append(targets, np.zeros(tail.shape[1])))
    radial, constant, linear = np.split(solved, [len(known), len(known) + 1])
    return np.asarray((distances * distances * distances) @ radial + constant + wanted @ linear)


class Rbf(ModelSampler):
    """DYCORS (Regis and Shoemaker, 2013): moves ever fewer coordinates of the best point."""

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        width, design = len(self.space.free), self.options.startup
        descent = trace_descent(evidence.losses, design, max(width, 4), evidence.borrowed)
        current = evidence.since(descent.start)
        count = min(CANDIDATES_PER_DIMENSION * width, MOST_CANDIDATES)
        if len(current) < design:
            return rng.random((count, width))
        steps = max(len(current) - max(design, evidence.borrowed), 0) + len(pending)
        origins = current.best_points(1).repeat(count, axis=0)
        points = self.encoding.perturb(origins, descent.radius, self._share(steps), rng)
        features = self.encoding.features(points)
        seen = self.observations(current.thinned(MOST_EVIDENCE), pending)
        distances = cdist(features, np.concatenate([seen.features, seen.pending]))
        to_known = distances[:, : len(seen.targets)]
        predicted = interpolate(seen.features, seen.targets, features, to_known)
        nearest = distances.min(axis=1)
        made = len(evidence) - evidence.borrowed + len(pending)
        weight = PREDICTION_WEIGHTS[made % len(PREDICTION_WEIGHTS)]
        merit = weight * _unit(predicted) + (1 - weight) * _unit(-nearest)
        return np.asarray(points[np.argsort(merit + (nearest < LEAST_DISTANCE))])

    def _share(self, steps: int) -> float:
        """The chance that a coordinate moves, which falls to none as the budget runs out."""
        horizon = max((self.problem.trials or TRIALS_WITHOUT_A_BUDGET) - self.options.startup, 2)
        return min(20 / len(self.space.free), 1) * (1 - math.log(steps + 1) / math.log(horizon))


def _unit(values: Floats) -> Floats:
    return np.asarray((values - values.min()) / (np.ptp(values) or 1.0))
