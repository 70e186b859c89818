"""Outcome search: `python -m benchmarks.outcome optima`, or `... concrete TABLES_FOLDER`."""

import argparse
import os
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution
from scipy.spatial.distance import cdist, pdist

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Range, Space
from prefect_hpo.hpo_strategies.evolution.lineage import Island, Lineage
from prefect_hpo.report.summary import aligned

EVALUATIONS = 6000
ACCURACY = 0.01


def himmelblau(x, y):
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def branin(x, y):
    valley = y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def ripples(x, y):
    return np.cos(6 * np.pi * x) + np.cos(8 * np.pi * y)


def vincent(x, y):
    return -(np.sin(10 * np.log(x)) + np.sin(10 * np.log(y))) / 2


VINCENT_PEAKS = np.exp((np.pi / 2 + 2 * np.pi * np.arange(-2, 4)) / 10)
FUNCTIONS = {
    branin: ([(-5, 10), (0, 15)], [(-np.pi, 12.275), (np.pi, 2.275), (3 * np.pi, 2.475)]),
    himmelblau: (
        [(-6, 6)] * 2,
        [(3, 2), (-2.805118, 3.131312), (-3.779310, -3.283186), (3.584428, -1.848126)],
    ),
    ripples: ([(0, 1)] * 2, list(product(np.arange(1, 6, 2) / 6, np.arange(1, 8, 2) / 8))),
    vincent: ([(0.25, 10)] * 2, list(product(VINCENT_PEAKS, repeat=2))),
}


def optima_found(function, points):
    """How many known optima are the nearest one to a point within `ACCURACY` of their value."""
    known, points = np.array(FUNCTIONS[function][1]), np.array(points)
    good = points[function(*points.T) <= function(*known[0]) + ACCURACY]
    return len(set(cdist(good, known).argmin(axis=1)))


def by_lineage(function, seed, evaluations=EVALUATIONS):
    """The strategy's defaults. It is judged by the optima that it reports, and no others."""
    bounds, known = FUNCTIONS[function]
    space = Space({"x": Range(*bounds[0]), "y": Range(*bounds[1])})
    optima, _ = Island(Lineage.Options()).evolve(
        Problem(space, seed, evaluations),
        lambda batch: [Result(float(function(**each))) for each in batch],
        len(known),
    )
    return [(job.params["x"], job.params["y"]) for job, _ in optima]


def by_scipy(function, seed, evaluations=EVALUATIONS, popsize=15, **options):
    """The whole final population. A negative tolerance makes it use all its evaluations."""
    result = differential_evolution(
        lambda point: function(*point),
        FUNCTIONS[function][0],
        maxiter=evaluations // (2 * popsize) - 1,
        popsize=popsize,
        tol=0,
        atol=-1,
        polish=False,
        rng=seed,
        **options,
    )
    assert result.nfev == evaluations
    return result.population


def optima(seeds):
    methods = {
        "lineage": by_lineage,
        "DE, defaults": by_scipy,
        "DE, rand1bin": lambda *given: by_scipy(*given, strategy="rand1bin"),
        "DE, rand1bin, 100 members": lambda *given: by_scipy(
            *given, strategy="rand1bin", popsize=50
        ),
    }
    print("| Function | Known |", " | ".join(methods), "|")
    for function, (_, known) in FUNCTIONS.items():
        means = [
            np.mean([optima_found(function, method(function, seed)) for seed in range(seeds)])
            for method in methods.values()
        ]
        print(f"| {function.__name__} | {len(known)} |", *(f"{mean:.1f} |" for mean in means))


def concrete(folder, seeds):
    from examples import concrete as example

    table = folder / "concrete.parquet"
    real = pd.read_parquet(table)[example.INGREDIENTS]
    print(f"Real densities: {real.sum(axis=1).min():.0f} to {real.sum(axis=1).max():.0f}")
    example.train(table)
    print("| Penalty | Seed | Best real | Values | Densities | Least difference |")
    for penalty, seed in product(("none", "near_data"), range(seeds)):
        result = example.mixes(table, penalty=penalty, seed=seed, progress=False)
        mixes = pd.DataFrame([each["inputs"] for each in result.proposals])[example.INGREDIENTS]
        values = ", ".join(f"{each['value']:.1f}" for each in result.proposals)
        densities = ", ".join(f"{each:.0f}" for each in example.densities(result))
        # The largest gap in any one ingredient, for the two mixes that are most alike.
        least = pdist(mixes / real.std(), "chebyshev").min()
        best = result.best_real["value"]
        print(f"| {penalty} | {seed} | {best:.1f} | {values} | {densities} | {least:.1f} sd |")
        if seed == 0:
            table = result.side_by_side()
            print(*aligned([table.columns, *table.rows]), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["optima", "concrete"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.part == "optima":
        optima(arguments.seeds)
    else:
        os.environ.update(
            PREFECT_HPO_HOME=tempfile.mkdtemp(),
            DO_NOT_TRACK="1",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            MLFLOW_DISABLE_TELEMETRY="true",
            MLFLOW_MODEL_CATALOG_URI="",
            MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
        )
        concrete(arguments.folder, arguments.seeds)
