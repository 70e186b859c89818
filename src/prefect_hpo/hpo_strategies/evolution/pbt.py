"""Tuning values that change while the weights train."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveFloat

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem, best_first, sort_key
from prefect_hpo.core.space import Dimension, Params, Range, Space, Value
from prefect_hpo.hpo_strategies.batches import Batches, BatchStrategy, Finished, Request
from prefect_hpo.hpo_strategies.sampler import params_table
from prefect_hpo.study.settings import Settings

FEW_STEPS, MANY_STEPS = 10, 20
TRIALS_PER_STEP = 5
USUAL_POPULATION = 10
LEAST_POPULATION = 4
EXPLORE_ATTEMPTS = 20


class Pbt(BatchStrategy):
    """Population-based training (Jaderberg and others, 2017).

    Members train in steps, after each of which the worst copy the best and change a little.
    A copy is a new trial that continues its donor's job. Where the budget holds more than one
    population, further ones run on the workers that the first leaves idle.
    """

    needs = Needs.CHECKPOINTS

    class Options(Settings):
        population: int | None = Field(None, ge=2, description="Members that train side by side")
        steps: int | None = Field(None, ge=2, description="Parts into which training is cut")
        quantile: float = Field(0.2, gt=0, le=0.5, description="Share replaced after each step")
        factors: tuple[PositiveFloat, ...] = Field(
            (0.8, 1.2), min_length=1, description="One of these scales each inherited number"
        )
        resample: float = Field(0.25, ge=0, le=1, description="Chance of a fresh draw instead")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._frozen = frozen_parameters(problem)
        if self.space.free and self._frozen.issuperset(self.space.free):
            raise InputError(
                "pbt changes parameters during training, but each one in this space is fixed once "
                "training starts. Add one such as the learning rate, or use asha."
            )
        self._size, steps = self._shape()
        self._trials_each = self._cost(self._size, steps)
        resource = problem.resource
        first = max(resource.high / steps, resource.low)
        self._budgets = [round(b) for b in np.linspace(resource.high, first, steps)[::-1]]
        self._jobs: dict[int, Job] = {}
        self._finished: list[Finished] = []

    def _replaced(self, members: int) -> int:
        return min(max(round(self.options.quantile * members), 1), members // 2)

    def _cost(self, size: int, steps: int) -> int:
        return size + (steps - 1) * self._replaced(size)

    def _shape(self) -> tuple[int, int]:
        """The population and steps: as given, or else the largest that the trials allow."""
        problem, size, steps = self.problem, self.options.population, self.options.steps
        most_steps = problem.resource.high - problem.resource.low + 1
        if steps and steps > most_steps:
            raise InputError(
                f"pbt cannot cut training into {steps} steps. Use {most_steps} or fewer."
            )
        if size and size > self.space.size:
            raise InputError(
                f"pbt needs {size} different members, but the space has {self.space.size:g} "
                "configurations. Lower the population."
            )
        trials = problem.trials
        afforded = MANY_STEPS if trials is None else max(trials // TRIALS_PER_STEP, FEW_STEPS)
        usual_steps = steps or min(afforded, MANY_STEPS, most_steps)
        if trials is None:
            usual = max(USUAL_POPULATION, problem.workers, len(problem.starts))
            return size or int(min(usual, self.space.size)), usual_steps
        needed = self._cost(size or 2, steps or min(2, most_steps))
        if (size or steps) and needed > trials:
            raise InputError(
                f"pbt needs {needed} trials for these options, since every copy is a trial, but "
                f"the budget is {trials}. Raise it, or lower the population or the steps."
            )
        least = size or min(max(LEAST_POPULATION, len(problem.starts)), (trials + 1) // 2)
        steps = steps or max(n for n in range(1, usual_steps + 1) if self._cost(least, n) <= trials)
        sizes = range(1, int(min(trials, self.space.size)) + 1)
        return size or max(n for n in sizes if self._cost(n, steps) <= trials), steps

    @property
    def trials_left(self) -> float:
        # Values that were tried are worth trying again on other weights, so no space is used up.
        return (self.problem.trials or float("inf")) - self.trials_started

    def plan(self, index: int) -> Batches | None:
        room = min(self.problem.trials or float("inf"), self.space.size)
        if index and (index + 1) * self._trials_each > room:
            return None
        return self._evolve(np.random.default_rng([self.problem.seed, index, 0, 1]))

    def _evolve(self, rng: np.random.Generator) -> Batches:
        allowance = self._trials_each
        members: list[Job] = []
        # If every member fails there is nothing to copy, so the population starts again.
        while not members:
            size = int(min(self._size, allowance, self.space.size - len(self.history.tried)))
            if not size:
                return
            allowance -= size
            members = self._survivors((yield [Request(budget=self._budgets[0])] * size))
        for budget in self._budgets[1:]:
            share = self._replaced(self._size)
            # Failed members are the worst of all: their places are filled first.
            wanted = min(max(share, self._size - len(members)), allowance)
            copies = self._copies(members[: max(share, 1)], wanted, budget, rng)
            allowance -= len(copies)
            kept = members[: self._size - len(copies)]
            self.drop(job.trial for job in members[len(kept) :])
            going_on = [Request(job.params, budget, job.trial, parent=job.number) for job in kept]
            members = self._survivors((yield going_on + copies))
            if not members:
                return

    def _survivors(self, finished: list[Finished]) -> list[Job]:
        """The jobs that gave a score, best first."""
        scored = [(job, result) for job, result in finished if result.loss is not None]
        return [scored[row][0] for row in best_first(self.problem, [r for _, r in scored])]

    def _copies(
        self, donors: list[Job], count: int, budget: int, rng: np.random.Generator
    ) -> list[Request]:
        """Up to `count` new members, each unlike its donor and the donor's other copies."""
        copies: list[Request] = []
        factors, resample = self.options.factors, self.options.resample
        for _ in range(count * EXPLORE_ATTEMPTS):
            donor = donors[rng.integers(len(donors))]
            params = perturb(self.space, donor.params, self._frozen, factors, resample, rng)
            copy = Request(params, budget, parent=donor.number)
            if params != donor.params and copy not in copies:
                copies.append(copy)
            if len(copies) == count:
                break
        return copies

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        self._jobs[job.number] = job
        if job.last and not sort_key(self.problem, result)[0]:
            self._finished.append((job, result))
        return super().learn(job, result)

    def findings(self) -> dict[str, str]:
        if not self._finished:
            return {}
        winner, _ = min(self._finished, key=lambda each: (each[1].loss, each[0].trial))
        ancestry = [winner]
        while (parent := ancestry[-1].parent) is not None:
            ancestry.append(self._jobs[parent])
        rows: list[tuple[dict[str, object], Params]] = []
        reached = 0
        for job in {job.trial: job for job in reversed(ancestry)}.values():
            rows.append(({"Trial": job.trial, "From": reached + 1, "To": job.budget}, job.params))
            reached = job.budget
        return {"Schedule of the best member": params_table(self.space, rows)}


def frozen_parameters(problem: Problem) -> set[str]:
    """The structural parameters, and those that could switch one on or off."""
    frozen = set(problem.structural)
    for name in reversed(problem.space.dimensions):
        if name in frozen:
            frozen.update(problem.space.conditions[name])
    return frozen


def perturb(
    space: Space,
    params: Params,
    frozen: set[str],
    factors: tuple[float, ...],
    resample: float,
    rng: np.random.Generator,
) -> Params:
    """The explore step: each unfrozen value is redrawn with the chance `resample`, or scaled."""

    def explored(name: str, dimension: Dimension) -> Value:
        if name in frozen:
            return params[name]
        if name not in params or rng.random() < resample:
            return dimension.from_unit(rng.random())
        return _scaled(dimension, params[name], float(rng.choice(factors)))

    return space.build(explored)


def _scaled(dimension: Dimension, value: Value, factor: float) -> Value:
    if not isinstance(dimension, Range) or not isinstance(value, int | float):
        return value
    scaled = dimension.snap(value * factor)
    if scaled != value or factor == 1:
        return scaled
    # Rounding undoes the scaling of a small whole number, which then moves by one step.
    step = dimension.step or int(dimension.integer)
    return dimension.snap(value + (step if (factor > 1) == (value >= 0) else -step))
