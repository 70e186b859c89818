"""CMA-ES by the `cmaes` library's variant for mixed parameters, CatCMAwM."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from cmaes import CatCMAwM, get_warm_start_mgd
from pydantic import Field

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Choice, Floats, Params, params_key
from prefect_hpo.hpo_strategies.evolution.operators import unordered
from prefect_hpo.hpo_strategies.sampler import Evidence, History, Sampler
from prefect_hpo.study.settings import Settings

LEAST_POPULATION = 4
LEAST_FOR_WARM_START = 10
REPEATS_BEFORE_RESTART = 20
DRAWS_BEFORE_CLIPPING = 3
DECIMALS = 5


class CmaEs(Sampler):
    """CMA-ES (Hansen, 2016): adapts a normal distribution to the shape of the good region.

    It updates as soon as a generation's worth of first results has come in at one budget.
    A distribution that has shrunk until it gives only tried points starts again somewhere else.
    """

    stateful = True

    class Options(Settings):
        population: int | None = Field(None, ge=LEAST_POPULATION, description="Trials per update")
        sigma: float = Field(1 / 6, gt=0, le=1, description="First spread, as a share of a range")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._unordered = unordered(self.space)
        free = [self.space.dimensions[name] for name in self.space.free]
        self._choices = [each for each in free if isinstance(each, Choice)]
        usual = LEAST_POPULATION + int(3 * math.log(max(len(free), 1)))
        self._size = options.population or max(usual, problem.workers)
        self._optimizer: Any = None
        self._sent: dict[str, tuple[int, Any]] = {}
        self._scored: dict[int, list[tuple[Any, Job, Result]]] = defaultdict(list)

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        if self._optimizer is None:
            self._start(rng, *self._first_guess(history.evidence(rng, self._size)))
        for _ in range(REPEATS_BEFORE_RESTART):
            solution = self._draw()
            params = self._params(solution)
            if history.is_new(params):
                self._sent[params_key(params)] = self._optimizer.generation, solution
                return params
        self._start(rng, rng.random(len(self.space.free)))
        return self.space.sample(rng)

    def observe(self, job: Job, result: Result) -> None:
        if (sent := self._sent.pop(params_key(job.params), None)) is None:
            return
        generation, solution = sent
        # A slow trial from the generation before is still near enough to learn from.
        if generation < self._optimizer.generation - 1:
            return
        scored = self._scored[job.budget]
        scored.append((solution, job, result))
        if len(scored) == self._size:
            self._update(scored, np.random.default_rng([self.problem.seed, job.number]))

    def _update(self, scored: list[tuple[Any, Job, Result]], rng: np.random.Generator) -> None:
        # Evidence weighs several objectives afresh each time, which moves along their front.
        generation = History(self.problem)
        for _, job, result in scored:
            generation.started(job)
            generation.finished(job, result)
        order = generation.evidence(rng, precedents=0).order
        self._optimizer.tell([(scored[row][0], rank) for rank, row in enumerate(order)])
        self._scored.clear()

    def _first_guess(self, evidence: Evidence) -> tuple[Floats, Floats | None]:
        """A mean, and with enough precedents the covariance of the numbers around it."""
        if not len(evidence):
            return self.space.to_unit(next(iter(self.problem.starts), {})), None
        best = evidence.points[evidence.losses.argmin()].copy()
        if len(evidence) < LEAST_FOR_WARM_START or self._unordered.all():
            return best, None
        known = zip(evidence.points[:, ~self._unordered], evidence.losses, strict=True)
        best[~self._unordered], sigma, shape = get_warm_start_mgd(
            list(known), alpha=self.options.sigma / 2
        )
        return best, sigma**2 * shape

    def _start(self, rng: np.random.Generator, mean: Floats, spread: Floats | None = None) -> None:
        mean, sigma = mean[~self._unordered], self.options.sigma
        self._optimizer = CatCMAwM(
            x_space=[(0, 1)] * len(mean) or None,
            c_space=[choice.size for choice in self._choices] or None,
            population_size=self._size,
            mean=mean,
            sigma=sigma,
            cov=np.eye(len(mean)) if spread is None else spread / sigma**2,
            seed=int(rng.integers(2**31)),
        )
        self._sent.clear()
        self._scored.clear()

    def _draw(self) -> Any:
        """A solution, drawn again a few times if the library clipped it to a bound."""
        for _ in range(DRAWS_BEFORE_CLIPPING):
            solution = self._optimizer.ask()
            if solution.x is None or not np.isin(solution.x, (0, 1)).any():
                break
        return solution

    def _params(self, solution: Any) -> Params:
        point = np.empty(len(self.space.free))
        if solution.x is not None:
            # Rounding makes a distribution that has converged repeat itself.
            point[~self._unordered] = solution.x.round(DECIMALS)
        if solution.c is not None:
            picks = zip(self._choices, solution.c.argmax(axis=1), strict=True)
            point[self._unordered] = [each.to_unit(each.values[index]) for each, index in picks]
        return self.space.from_unit(point)
