"""The benchmark problems. Our strategies and the peers see the same objective and limits."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.space import Params, Space, params_key
from prefect_hpo.hpo_strategies.simulation import Objective
from prefect_hpo.study.space_spec import parse_space

TRIALS = 100


@dataclass(frozen=True)
class Benchmark:
    """`objective(seed)` serves one run. `truth` scores the winner where results are noisy."""

    space: Space
    objective: Callable[[int], Objective]
    trials: int | None = TRIALS
    seconds: float | None = None
    resource: Resource = field(default_factory=Resource)
    folds: int = 1
    optimum: float | None = None
    truth: Callable[[Params], float] | None = None


def _branin(x):
    a, b = 15 * x[0] - 5, 15 * x[1]
    valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10


def _hartmann(widths, centres):
    widths, centres = np.array(widths), np.array(centres) / 1e4
    return lambda x: -np.dot([1, 1.2, 3, 3.2], np.exp(-(widths * (x - centres) ** 2).sum(axis=1)))


_hartmann3 = _hartmann(
    [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
_hartmann6 = _hartmann(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ],
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ],
)
FUNCTIONS = {
    "branin": (_branin, 2, 0.397887),
    "hartmann3": (_hartmann3, 3, -3.86278),
    "hartmann6": (_hartmann6, 6, -3.32237),
}


def smooth(name: str) -> Benchmark:
    function, width, optimum = FUNCTIONS[name]
    space = parse_space({f"x{n}": {"low": 0.0, "high": 1.0} for n in range(width)})

    def objective(job: Job) -> Result:
        return Result(float(function(space.to_unit(job.params))), seconds=1.0)

    return Benchmark(space, lambda seed: objective, optimum=optimum)


def racing(name: str) -> Benchmark:
    """A function seen through noisy instances of unequal difficulty, 1,000 runs in all."""
    plain, folds = smooth(name), 10

    def truth(params: Params) -> float:
        return plain.objective(0)(Job(0, 0, params)).loss

    def objective(seed: int) -> Objective:
        def on_instances(job: Job) -> Result:
            key, mean = zlib.crc32(params_key(job.params).encode()), truth(job.params)
            losses = tuple(
                mean
                + np.random.default_rng([seed, fold]).normal(0, 1)
                + np.random.default_rng([seed, fold, key]).normal(0, 0.3)
                for fold in job.folds or range(folds)
            )
            return Result(fmean(losses), losses, float(len(losses)))

        return on_instances

    return Benchmark(
        plain.space, objective, None, 1000.0, folds=folds, optimum=plain.optimum, truth=truth
    )


def switches() -> Benchmark:
    """40 switches and 400 trials. Twelve products of up to three switches matter, unequally."""
    space = parse_space({f"s{n}": [-1, 1] for n in range(40)})
    weights = 0.8 ** np.arange(12)

    def objective(seed: int) -> Objective:
        # No two products share a switch, so all can be at their minimum at once.
        order = np.random.default_rng([seed, 0, 0, 7]).permutation(space.free)
        products = [order[3 * n : 3 * n + 1 + n % 3] for n in range(len(weights))]

        def loss(job: Job) -> Result:
            signs = [math.prod(job.params[name] for name in each) for each in products]
            return Result(float(weights @ signs), seconds=1.0)

        return loss

    return Benchmark(space, objective, trials=400, optimum=-float(weights.sum()))


def schedule() -> Benchmark:
    """The exact expected loss of SGD on a noisy quadratic, where a falling rate is best."""
    space = parse_space(
        {
            "rate": {"low": 1e-3, "high": 1.0, "log": True},
            "decay": {"low": 1e-4, "high": 1.0, "log": True},
        }
    )
    curvature, epochs, steps = 1 / np.arange(1, 21), 50, 5

    def objective(seed: int) -> Objective:
        states = {None: (0, np.ones(20), np.zeros(20))}

        def train(job: Job) -> Result:
            done, mean, variance = states[job.parent]
            rate, decay = job.params["rate"], job.params["decay"]
            kept = 1 - rate * (curvature + decay)
            for _ in range((job.budget - done) * steps):
                mean = kept * mean + rate * decay
                variance = kept**2 * variance + rate**2 * curvature
            states[job.number] = job.budget, mean, variance
            return Result(float(curvature @ (mean**2 + variance)) / 2, seconds=float(job.budget))

        return train

    return Benchmark(space, objective, None, 20.0 * epochs, Resource(high=epochs), optimum=0.0)
