"""Expected improvement per cost, by a Gaussian process on the trials around the best one."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from prefect_hpo.hpo_strategies.automatic.costs import CostModel, Families
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.hpo_strategies.model_based.acquisition import log_expected_improvement, maximise
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.gaussian_process import (
    GaussianProcess,
    Kernel,
    fit_kernel,
)
from prefect_hpo.hpo_strategies.model_based.surrogate import Observations, tamed
from prefect_hpo.hpo_strategies.plain.random import sobol_point
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.jobs import Job, Result
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.settings import Settings
from prefect_hpo.study.space import Floats, Params

STARTUP = 6
GUIDED_STARTUP = 3
NEAR_ROWS = 60
FAR_ROWS = 30
KERNEL_GROWTH = 1.25
COST_POWER = 0.5
GOOD_POINTS = 3
CANDIDATES = 256
STEP = 0.2
LEAST_STEP = 0.12
NEAR_SHARE = 0.2
WIDE_EVERY = 8
MOST_CLIMBED = 100
MOST_TRIED = 50


class LocalGp(Sampler):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, Settings())
        self.encoding = Encoding(self.space)
        self.costs = CostModel(problem, self.encoding)
        family = problem.guidance.family
        self.families = None if family is None else Families(problem, family)
        self._kernels: dict[bytes, Kernel] = {}

    def observe(self, job: Job, result: Result) -> None:
        self.costs.observe(job, result)
        if self.families is not None:
            self.families.observe(job, result)

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        # A higher budget's results are used once there are two for each parameter.
        evidence = history.evidence(rng, max(STARTUP, 2 * len(self.space.free)))
        startup = GUIDED_STARTUP if self.problem.guidance.guesses else STARTUP
        for held in self._held(history):
            columns = [self.space.free.index(name) for name in held]
            units = [self.space.dimensions[name].to_unit(value) for name, value in held.items()]
            points, losses = evidence.points, evidence.losses
            if self.families is not None:
                own = points[:, columns[-1]] == units[-1]
                points, losses = points[own], losses[own]
            if len(losses) < startup or not np.ptp(losses):
                width = len(self.space.free)
                found = sobol_point(width, len(history.tried), self.problem.seed)[None].copy()
            else:
                found = self._propose(points, losses, history, (columns, units), rng)
            found[:, columns] = units
            for point in found[:MOST_TRIED]:
                if history.is_new(params := self.space.from_unit(point)):
                    return params
        return self.space.sample(rng)

    def _held(self, history: History) -> Iterator[Params]:
        """The parameters that a suggestion does not choose, for each family in turn."""
        pinned = dict(self.problem.guidance.pinned)
        if self.families is None:
            yield pinned
        else:
            for value in self.families.in_turn(history.pending):
                yield {**pinned, self.families.name: value}

    def _propose(
        self,
        points: Floats,
        losses: Floats,
        history: History,
        held: tuple[list[int], list[float]],
        rng: np.random.Generator,
    ) -> Floats:
        """Unit points, most promising first."""

        def features(given: Floats) -> Floats:
            given = given.copy()
            given[:, held[0]] = held[1]
            return self.encoding.features(given)

        # Fitted to a prefix of the results, so it is seldom refitted and a replay finds it again.
        known = math.ceil(KERNEL_GROWTH ** math.floor(math.log(len(losses), KERNEL_GROWTH)))
        rows = _around_best(points[:known], losses[:known])
        kernel = self._kernel(features(points[rows]), tamed(losses[rows]))
        rows = _around_best(points, losses)
        pending = features(self.encoding.points(history.pending))
        seen = Observations(
            features(points[rows]), tamed(losses[rows]), np.ones(len(rows)), pending
        )
        process, best = GaussianProcess(kernel, seen), seen.targets.min()

        def score(candidates: Floats) -> Floats:
            inputs = features(candidates)
            gain = log_expected_improvement(*process.predict(inputs), best)
            return gain - COST_POWER * self.costs.log_costs(inputs)

        good = points[rows][np.argsort(seen.targets, kind="stable")[:GOOD_POINTS]]
        if not self.problem.guidance.guesses or not len(history.tried) % WIDE_EVERY:
            climbs = len(history.tried) <= MOST_CLIMBED and self.problem.resource.high == 1
            return maximise(score, self.encoding, good, rng, smooth=climbs)
        # A model's good region is known, and a very short step would only fit the folds' noise.
        origins = good[rng.integers(len(good), size=CANDIDATES)]
        candidates = self.encoding.perturb(origins, STEP, 0.5, rng)
        distances = cdist(features(candidates), seen.features).min(axis=1)
        is_near = distances < min(LEAST_STEP, float(np.quantile(distances, NEAR_SHARE)))
        return candidates[np.lexsort((-score(candidates), is_near))]

    def _kernel(self, features: Floats, targets: Floats) -> Kernel:
        key = features.tobytes() + targets.tobytes()
        if key not in self._kernels:
            self._kernels = dict(list(self._kernels.items())[-MOST_TRIED:])
            self._kernels[key] = fit_kernel(features, targets, self.encoding.owners)
        return self._kernels[key]


def _around_best(points: Floats, losses: Floats) -> np.ndarray:
    """The rows nearest the best one, and an even spread of the others."""
    order = np.argsort(((points - points[losses.argmin()]) ** 2).sum(axis=1), kind="stable")
    far = order[NEAR_ROWS:]
    return np.concatenate([order[:NEAR_ROWS], far[:: max(math.ceil(len(far) / FAR_ROWS), 1)]])
