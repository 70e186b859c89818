"""Do results on other tasks speed up a search? Transfer between the tasks of YAHPO Gym.

python -m benchmarks.precedents --yahpo FOLDER
"""

import argparse
import json
import time
from pathlib import Path

import benchmarks.strategies  # noqa: F401 (limits threads before NumPy loads)

# isort: split
import numpy as np

from benchmarks.strategies import yahpo
from benchmarks.strategies.problems import Benchmark
from benchmarks.strategies.report import table, verdict
from prefect_hpo.core.jobs import Job
from prefect_hpo.core.problem import Precedent, Problem
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation

METHODS = ["tpe", "gp", "precedent_tree", "precedent_neural"]
CHECKPOINTS = (5, 15, 40)
SOURCE_TASKS, RESULTS_EACH = 4, 100
REFERENCE_DRAWS = 1000
Run = tuple[str, bool]


def tasks_of(folder: Path, scenario: str) -> list[str]:
    name = yahpo.SCENARIOS[scenario][0]
    column = json.loads((folder / "io.json").read_text())[name]["cat"][0]
    described = json.loads((folder / name / "config_space.json").read_text())
    return next(each["choices"] for each in described["hyperparameters"] if each["name"] == column)


def random_results(task: Benchmark, name: str, count: int, rng) -> list[Precedent]:
    objective, drawn = task.objective(0), [task.space.sample(rng) for _ in range(count)]
    return [Precedent(p, objective(Job(0, 0, p, task.resource.high)).loss, name) for p in drawn]


def best_so_far(method: str, task: Benchmark, seed: int, known: tuple[Precedent, ...]):
    problem = Problem(task.space, seed, CHECKPOINTS[-1], 1, task.resource, precedents=known)
    ledger = Simulation(make_strategy(method, problem), task.objective(seed)).run().ledger
    return np.minimum.accumulate([result.loss for result in ledger.results.values()])


def regrets_on(folder: Path, scenario: str, pick: int, seed: int, runs: list[Run]) -> np.ndarray:
    """By run and checkpoint, on one drawn task: 0 is the best found, 1 a median random draw."""
    rng = np.random.default_rng([seed, pick])
    names = rng.choice(tasks_of(folder, scenario), SOURCE_TASKS + 1, replace=False).tolist()
    target, *sources = (yahpo.surrogate(folder, scenario, name, timed=False) for name in names)
    known = tuple(
        each
        for name, task in zip(names[1:], sources, strict=True)
        for each in random_results(task, name, RESULTS_EACH, rng)
    )
    curves = np.array([best_so_far(m, target, seed, known if given else ()) for m, given in runs])
    reference = [each.loss for each in random_results(target, names[0], REFERENCE_DRAWS, rng)]
    best = min(curves.min(), *reference)
    return (curves[:, np.array(CHECKPOINTS) - 1] - best) / (np.median(reference) - best)


def standing(regrets: np.ndarray, runs: list[Run]) -> str:
    """`regrets` is by case, run and checkpoint."""
    by_run = dict(zip(runs, regrets.transpose(1, 2, 0), strict=True))
    rivals = [("random", False), ("tpe", False), ("tpe", True)]

    def against(run: Run, rival: Run) -> str:
        return "" if run == rival else verdict([(by_run[run][-1], by_run[rival][-1])])

    rows = [
        [
            f"`{run[0]}`",
            "yes" if run[1] else "no",
            *(f"{median:.3f}" for median in np.median(by_run[run], axis=1)),
            *(against(run, rival) for rival in rivals),
        ]
        for run in runs
    ]
    verdicts = ["Against `random`", "Against `tpe`", "Against `tpe` with precedents"]
    return table(["Method", "Precedents", *(f"{n} trials" for n in CHECKPOINTS), *verdicts], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.precedents", description=__doc__)
    add = parser.add_argument
    add("--yahpo", type=Path, required=True, help="the folder of the YAHPO surrogates")
    add("--methods", nargs="+", default=METHODS, help="each runs without and with precedents")
    add("--seeds", type=int, default=10)
    add("--first-seed", type=int, default=0)
    add("--tasks", type=int, default=2, help="target tasks drawn for each seed")
    arguments = parser.parse_args()
    methods = dict.fromkeys(["tpe", *arguments.methods])
    runs = [("random", False), *((method, given) for method in methods for given in (False, True))]
    for scenario in yahpo.SCENARIOS:
        regrets = [
            regrets_on(arguments.yahpo, scenario, pick, arguments.first_seed + seed, runs)
            for seed in range(arguments.seeds)
            for pick in range(arguments.tasks)
        ]
        print(f"{scenario}\n\n{standing(np.array(regrets), runs)}\n", flush=True)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
