"""What the model-based samplers share: acquisitions, observations and a suggestion's steps."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.pooling import pooled_evidence
from prefect_hpo.hpo_strategies.plain import sobol_point
from prefect_hpo.hpo_strategies.sampler import MOST_PRECEDENTS, Evidence, History, Sampler
from prefect_hpo.study.settings import Settings

LEAST_STD = 1e-6
PLAIN_SHARE = 0.9
MOST_PLAIN_MEDIANS = 20
GOOD_POINTS = 5
MOST_CANDIDATES_TRIED = 200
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


class Surrogate(Protocol):
    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the target at each row."""


@dataclass(frozen=True)
class Observations:
    """What a model is fitted to. `pending` holds the features of trials with no result yet."""

    features: Floats
    targets: Floats
    weights: Floats
    pending: Floats


def standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def warped(losses: Floats) -> Floats:
    """Standardised losses with the bad tail compressed, so that a diverged trial hides nothing."""
    best = losses.min()
    worse = losses[losses > best]
    if not len(worse):
        return np.zeros(len(losses))
    median, high = np.quantile(worse, [0.5, PLAIN_SHARE], method="lower") - best
    scaled = (losses - best) / min(high, MOST_PLAIN_MEDIANS * median)
    excess = np.maximum(scaled - 1, 0)
    return standardised(np.minimum(scaled, 1) + np.log1p(np.log1p(excess)))


class ModelSampler(Sampler):
    """Follows a Sobol design until there is something to model, then takes the best new point."""

    most_precedents: ClassVar[int] = MOST_PRECEDENTS

    class Options(Settings):
        startup: int = Field(8, ge=2, description="Results needed before the first model")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.encoding = Encoding(self.space)

    @abstractmethod
    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        """Unit points, most promising first. `pending` holds those of the running trials."""

    def evidence(self, history: History, rng: np.random.Generator) -> Evidence | None:
        """The results to model, or `None` while they are too few or all alike."""
        evidence = pooled_evidence(history, rng, self.most_precedents)
        enough = len(evidence) >= self.options.startup and np.ptp(evidence.losses) > 0
        return evidence if enough else None

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        if (evidence := self.evidence(history, rng)) is None:
            point = sobol_point(len(self.space.free), len(history.tried), self.problem.seed)
            return self.space.from_unit(point)
        points = self.propose(evidence, self.encoding.points(history.pending), rng)
        candidates = map(self.space.from_unit, points[:MOST_CANDIDATES_TRIED])
        return history.first_new(candidates) or self.space.sample(rng)

    def observations(self, evidence: Evidence, pending: Floats) -> Observations:
        features = self.encoding.features
        weights = np.ones(len(evidence))
        return Observations(
            features(evidence.points), warped(evidence.losses), weights, features(pending)
        )

    def scorer(self, model: Surrogate, best: float, acquisition: AcquisitionName = "ei") -> Score:
        worth = ACQUISITIONS[acquisition]
        return lambda points: worth(*model.predict(self.encoding.features(points)), best)


class BayesianSampler(ModelSampler):
    """Fits a surrogate and maximises an acquisition. A subclass supplies `fit`."""

    most_evidence: ClassVar[int]
    rounds: ClassVar[int] = 1
    smooth: ClassVar[bool] = True

    class Options(ModelSampler.Options):
        acquisition: AcquisitionName = Field(
            "ei", description="Expected improvement, probability of improvement or confidence bound"
        )

    options: Options

    @abstractmethod
    def fit(self, seen: Observations, rng: np.random.Generator) -> Surrogate:
        """A model of the targets that expects little of the pending points."""

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        evidence = evidence.thinned(self.most_evidence)
        seen = self.observations(evidence, pending)
        score = self.scorer(self.fit(seen, rng), seen.targets.min(), self.options.acquisition)
        good = evidence.best_points(GOOD_POINTS)
        return maximise(score, self.encoding, good, rng, rounds=self.rounds, smooth=self.smooth)
