"""What the model-based samplers share: their observations, and the steps of a suggestion."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from pydantic import Field

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.history import MOST_PRECEDENTS, Evidence, History
from prefect_hpo.hpo_strategies.model_based.acquisition import (
    ACQUISITIONS,
    AcquisitionName,
    Score,
    maximise,
)
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.pooling import pooled_evidence
from prefect_hpo.hpo_strategies.plain import sobol_point
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings

LEAST_STD = 1e-6
PLAIN_SHARE = 0.9
MOST_PLAIN_MEDIANS = 20
GOOD_POINTS = 5
MOST_CANDIDATES_TRIED = 200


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
            "ei",
            description="Expected improvement, probability of improvement or confidence bound",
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
