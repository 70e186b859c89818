"""The sampler of `auto`: which model family gets the next trial, and with what parameters."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem, sort_key
from prefect_hpo.core.space import Floats, Params, Value
from prefect_hpo.hpo_strategies.automatic.transfer import (
    ORCHESTRATION_SECONDS,
    CostModel,
    Transfer,
)
from prefect_hpo.hpo_strategies.model_based import base, gaussian_process
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.pooling import on_one_scale
from prefect_hpo.hpo_strategies.plain import sobol_point
from prefect_hpo.hpo_strategies.sampler import MOST_PRECEDENTS, Evidence, History, Sampler
from prefect_hpo.study.settings import Settings

STARTUP = 6
GUIDED_STARTUP = 3
MOST_TRANSFERRED = 20
NEAR_ROWS = 60
FAR_ROWS = 30
KERNEL_GROWTH = 1.25
COST_POWER = 0.5
# The first trials are worth most as quick news of what kind of table this is.
EARLY_COST_POWER = 1.25
COOLING = 0.7
WIDE_EVERY = 8
MOST_CLIMBED = 100
MOST_TRIED = 50
# Losses moved over from lower budgets are less certain than the process takes them to be.
STD_FACTOR_ACROSS_BUDGETS = 1.7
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
        if self.problem.is_timed:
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


class LocalGp(Sampler):
    """Maximises expected improvement for its cost: by a prior, then around the best trials."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, Settings())
        self.encoding = Encoding(self.space)
        guidance, family = problem.guidance, problem.guidance.family
        self.families = None if family is None else FamilyScheduler(problem, family)
        self._transfers = {
            self._family(each.configurations[0]): Transfer(each, self.encoding)
            for each in guidance.priors
        }
        self._costs: dict[Value, CostModel] = {}
        self._kernels: dict[bytes, gaussian_process.Kernel] = {}

    def _family(self, params: Params) -> Value:
        return None if self.families is None else params[self.families.name]

    def _costs_of(self, family: Value) -> CostModel:
        if family not in self._costs:
            prior = self._transfers.get(family)
            self._costs[family] = CostModel(self.problem, self.encoding, prior)
        return self._costs[family]

    def observe(self, job: Job, result: Result) -> None:
        self._costs_of(self._family(job.params)).observe(job, result)
        if self.families is not None:
            self.families.observe(job, result)

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        is_guided = bool(self.problem.guidance.guesses or self._transfers)
        count, startup = len(history.tried), GUIDED_STARTUP if is_guided else STARTUP
        for trials in self._by_family(history, rng):
            is_early = max(len(trials.losses), len(trials.pending)) < MOST_TRANSFERRED
            if trials.family in self._transfers and is_early:
                found = self._by_prior(trials, rng)
            elif len(trials.losses) >= startup and np.ptp(trials.losses):
                found = self._by_results(trials, count, is_guided, rng)
            elif count:
                found = sobol_point(len(self.space.free), count, self.problem.seed)[None]
            else:
                found = np.full((1, len(self.space.free)), 0.5)
            candidates = map(self.space.from_unit, trials.pin(found[:MOST_TRIED]))
            if params := history.first_new(candidates):
                return params
        return self.space.sample(rng)

    def _by_family(self, history: History, rng: np.random.Generator) -> Iterator[FamilyTrials]:
        evidence, pinned = self._evidence(history, rng), self.problem.guidance.pinned
        for family in self.families.by_priority(history.pending) if self.families else [None]:
            values = pinned if self.families is None else {**pinned, self.families.name: family}
            columns = {
                self.space.free.index(name): self.space.dimensions[name].to_unit(value)
                for name, value in values.items()
            }
            points, losses = evidence.points, evidence.losses
            if self.families is not None:
                column = self.space.free.index(self.families.name)
                own = points[:, column] == columns[column]
                points, losses = points[own], losses[own]
            pending = self.encoding.points(p for p in history.pending if self._family(p) == family)
            yield FamilyTrials(self.encoding, family, points, losses, pending, columns)

    def _evidence(self, history: History, rng: np.random.Generator) -> Evidence:
        problem = self.problem
        # Merged objectives and penalised constraints have a scale of their own at each budget.
        is_plain = not (problem.objectives or problem.constraints)
        levels = history.by_budget(rng) if problem.resource.high > 1 and is_plain else []
        if levels:
            return history.beside_precedents(on_one_scale(levels), MOST_PRECEDENTS)
        return history.evidence(rng, max(STARTUP, 2 * len(self.space.free)))

    def _by_prior(self, trials: FamilyTrials, rng: np.random.Generator) -> Floats:
        """Unit points, most promising first."""
        transfer, costs = self._transfers[trials.family], self._costs_of(trials.family)
        seen, pending = trials.features(trials.points), trials.features(trials.pending)
        targets = base.warped(trials.losses) if len(seen) else trials.losses
        power = COST_POWER + EARLY_COST_POWER * COOLING ** max(len(seen) + len(pending) - 1, 0)

        def score(candidates: Floats) -> Floats:
            inputs = trials.features(candidates)
            gain = base.log_expected_improvement(*transfer.predict(seen, targets, pending, inputs))
            return gain - power * costs.log_costs(inputs)

        origins = transfer.points, trials.good
        stepped = [trials.steps_from(each, rng) for each in origins if len(each)]
        return trials.ranked(np.concatenate([transfer.points, *stepped]), score)

    def _by_results(
        self, trials: FamilyTrials, count: int, is_guided: bool, rng: np.random.Generator
    ) -> Floats:
        """Unit points, most promising first."""
        points, losses, costs = trials.points, trials.losses, self._costs_of(trials.family)
        # Fitted to a prefix of the results, so it is seldom refitted and a replay finds it again.
        known = math.ceil(KERNEL_GROWTH ** math.floor(math.log(len(losses), KERNEL_GROWTH)))
        rows = _around_best(points[:known], losses[:known])
        kernel = self._kernel(trials.features(points[rows]), base.warped(losses[rows]))
        rows = _around_best(points, losses)
        features, pending = trials.features(points[rows]), trials.features(trials.pending)
        seen = base.Observations(features, base.warped(losses[rows]), np.ones(len(rows)), pending)
        process, best = gaussian_process.GaussianProcess(kernel, seen), seen.targets.min()
        std_factor = 1.0 if self.problem.resource.high == 1 else STD_FACTOR_ACROSS_BUDGETS

        def score(candidates: Floats) -> Floats:
            inputs = trials.features(candidates)
            mean, std = process.predict(inputs)
            gain = base.log_expected_improvement(mean, std_factor * std, best)
            return gain - COST_POWER * costs.log_costs(inputs)

        if is_guided and count % WIDE_EVERY:
            nearby = replace(trials, points=points[rows], losses=losses[rows])
            return nearby.ranked(trials.steps_from(trials.good, rng), score)
        climbs = count <= MOST_CLIMBED and self.problem.resource.high == 1
        return base.maximise(score, self.encoding, trials.good, rng, smooth=climbs)

    def _kernel(self, features: Floats, targets: Floats) -> gaussian_process.Kernel:
        key = features.tobytes() + targets.tobytes()
        if key not in self._kernels:
            self._kernels = dict(list(self._kernels.items())[-MOST_TRIED:])
            self._kernels[key] = gaussian_process.fit_kernel(
                features, targets, self.encoding.owners
            )
        return self._kernels[key]


def _around_best(points: Floats, losses: Floats) -> np.ndarray:
    """The rows nearest the best one, and an even spread of the others."""
    order = np.argsort(((points - points[losses.argmin()]) ** 2).sum(axis=1), kind="stable")
    far = order[NEAR_ROWS:]
    return np.concatenate([order[:NEAR_ROWS], far[:: max(math.ceil(len(far) / FAR_ROWS), 1)]])
