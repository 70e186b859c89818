"""The steps that the model-based samplers share."""

from abc import abstractmethod
from typing import ClassVar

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
from prefect_hpo.hpo_strategies.model_based.surrogate import Observations, Surrogate, tamed
from prefect_hpo.hpo_strategies.plain.random import sobol_point
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings

GOOD_POINTS = 5
MOST_CANDIDATES_TRIED = 200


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
        """`None` while the results are too few or all alike."""
        evidence = pooled_evidence(history, rng, self.most_precedents)
        enough = len(evidence) >= self.options.startup and np.ptp(evidence.losses) > 0
        return evidence if enough else None

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        if (evidence := self.evidence(history, rng)) is None:
            point = sobol_point(len(self.space.free), len(history.tried), self.problem.seed)
            return self.space.from_unit(point)
        points = self.propose(evidence, self.encoding.points(history.pending), rng)
        for point in points[:MOST_CANDIDATES_TRIED]:
            if history.is_new(params := self.space.from_unit(point)):
                return params
        return self.space.sample(rng)

    def observations(self, evidence: Evidence, pending: Floats) -> Observations:
        features = self.encoding.features
        weights = np.ones(len(evidence))
        return Observations(
            features(evidence.points), tamed(evidence.losses), weights, features(pending)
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
        good = best_points(evidence)
        return maximise(score, self.encoding, good, rng, rounds=self.rounds, smooth=self.smooth)


def best_points(evidence: Evidence, count: int = GOOD_POINTS) -> Floats:
    return evidence.points[np.argsort(evidence.losses, kind="stable")[:count]]
