"""Scores a prediction by how much it is worth trying, and finds the points that score highest."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding

Acquisition = Callable[[Floats, Floats, float], Floats]
AcquisitionName = Literal["ei", "pi", "lcb"]
Score = Callable[[Floats], Floats]

CONFIDENCE_STDS = 2.0
LEAST_GAIN = 0.01
RANDOM_CANDIDATES = 256
NEIGHBOURS = 128
CLIMBERS = 4
CLIMB_EVALUATIONS = 15
STEP = 1e-6


def log_expected_improvement(mean: Floats, std: Floats, best: float) -> Floats:
    """The log of EI, which keeps candidates in order where EI itself would round to zero."""
    z = (best - mean) / std
    near, far = np.maximum(z, -1), np.clip(z, -1e4, -1)
    direct = np.log(near * ndtr(near) + np.exp(-near * near / 2) / (2 * np.pi) ** 0.5)
    tail = np.log((2 * np.pi) ** -0.5 + far * erfcx(-far / 2**0.5) / 2) - z * z / 2
    return np.asarray(np.log(std) + np.where(z > -1, direct, tail))


def log_probability_of_improvement(mean: Floats, std: Floats, best: float) -> Floats:
    return np.asarray(log_ndtr((best - LEAST_GAIN - mean) / std))


def confidence_bound(mean: Floats, std: Floats, best: float) -> Floats:
    """How far the lower confidence bound lies below the best."""
    return best - (mean - CONFIDENCE_STDS * std)


ACQUISITIONS: dict[AcquisitionName, Acquisition] = {
    "ei": log_expected_improvement,
    "pi": log_probability_of_improvement,
    "lcb": confidence_bound,
}


def neighbours(encoding: Encoding, around: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Points at many distances from those given, each with a few coordinates changed."""
    radius = 10 ** rng.uniform(-2, -0.5, (count, 1))
    origins = around[rng.integers(len(around), size=count)]
    return encoding.perturb(origins, radius, min(0.4, 2 / around.shape[1]), rng)


def maximise(
    score: Score,
    encoding: Encoding,
    good: Floats,
    rng: np.random.Generator,
    *,
    rounds: int = 1,
    smooth: bool = True,
) -> Floats:
    """Candidate points, highest score first.

    They are drawn at random and around the `good` points, then for `rounds` around the best
    candidates. If the score is `smooth`, the best then climb its gradient.
    """
    drawn = rng.random((RANDOM_CANDIDATES, good.shape[1]))
    points = np.concatenate([drawn, neighbours(encoding, good, NEIGHBOURS, rng)])
    scores = score(points)
    for step in range(rounds + smooth):
        leaders = points[np.argsort(-scores)[:CLIMBERS]]
        if step < rounds:
            more = neighbours(encoding, leaders, NEIGHBOURS, rng)
        else:
            more = _climb(score, encoding, leaders)
        points, scores = np.concatenate([points, more]), np.append(scores, score(more))
    return points[np.argsort(-scores)]


def _climb(score: Score, encoding: Encoding, starts: Floats) -> Floats:
    """Moves the continuous coordinates of all starts uphill in one run of L-BFGS-B."""
    width = starts.shape[1]
    columns = [column for column in range(width) if column not in encoding.centres]
    if not columns:
        return starts
    offsets = np.concatenate([np.zeros((1, width)), STEP * np.eye(width)[columns]])
    points = starts.copy()

    def objective(flat: Floats) -> tuple[float, Floats]:
        points[:, columns] = flat.reshape(len(starts), -1) / 10
        scores = score((points[:, None] + offsets).reshape(-1, width)).reshape(len(starts), -1)
        return -scores[:, 0].sum(), (scores[:, :1] - scores[:, 1:]).ravel() / (10 * STEP)

    # The first step of L-BFGS-B has length 1, which in tenths stays near the start.
    flat = 10 * starts[:, columns].ravel()
    found = minimize(
        objective,
        flat,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 10 * (1 - STEP))] * len(flat),
        options={"maxfun": CLIMB_EVALUATIONS, "maxls": 5, "ftol": 1e-4},
    )
    points[:, columns] = found.x.reshape(len(starts), -1) / 10
    return np.where(points > 1 - 2 * STEP, 1.0, points)
