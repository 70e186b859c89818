"""`auto` against Optuna's TPE with Hyperband on the YAHPO surrogates, in simulated time."""

import argparse
import json
import math
from pathlib import Path

import numpy as np

from benchmarks.auto.names import STORE
from benchmarks.strategies import suites, yahpo
from benchmarks.strategies.runs import Records

PEER = "optuna_tpe_hyperband"
# Places in each scenario's list of tasks.
TUNING_TASKS = {"lcbench": slice(1, None, 3), "xgboost": slice(1, None, 6)}
UNSEEN_TASKS = {"lcbench": slice(0, None, 3), "xgboost": slice(4, None, 6)}


def tasks_of(folder: Path, scenario: str) -> list[str]:
    space = json.loads((folder / yahpo.SCENARIOS[scenario][0] / "config_space.json").read_text())
    return next(each["choices"] for each in space["hyperparameters"] if "task_id" in each["name"])


def median_curve(records: list[dict], times: np.ndarray) -> np.ndarray:
    """The median over seeds of the lowest full-budget loss by each time."""
    lowest = [
        [min((loss for at, loss in record["curve"] if at <= t), default=math.inf) for t in times]
        for record in records
    ]
    return np.median(lowest, axis=0)


def compare(records: Records, task: str, seeds: range) -> tuple[float, float]:
    """The speed-ups against the budget and against the peer's own time. A miss is 0."""
    times, curves = np.linspace(0, suites.load(task, records.yahpo).seconds, 201)[1:], []
    for method in (PEER, "auto"):
        for seed in seeds:
            records.ensure(method, task, seed)
        curves.append(median_curve([records.read(method, task, seed) for seed in seeds], times))
    own, ours = (min(times[each <= curves[0][-1]], default=math.inf) for each in curves)
    return times[-1] / ours, own / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="As for benchmarks.strategies --yahpo")
    parser.add_argument("--tuning", action="store_true", help="The tasks that shaped the design")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--store", type=Path, default=STORE / "surrogates")
    given = parser.parse_args()
    records = Records(given.store, given.folder)
    print("| Scenario | Reached | Speed-up | Against its own time | Missed |")
    print("|---|--:|--:|--:|---|")
    for scenario, places in (TUNING_TASKS if given.tuning else UNSEEN_TASKS).items():
        tasks = tasks_of(given.folder, scenario)[places]
        # Were seeds shared, every task would start from the same lucky or unlucky points.
        seeds = [range(given.seeds * n, given.seeds * (n + 1)) for n in range(len(tasks))]
        named = [f"{scenario}-{task}-timed" for task in tasks]
        found = np.array([compare(records, *each) for each in zip(named, seeds, strict=True)])
        missed = [task for task, reached in zip(tasks, found[:, 0], strict=True) if not reached]
        whole, own = np.median(found, axis=0)
        reached = f"{len(tasks) - len(missed)} of {len(tasks)}"
        print(f"| {scenario} | {reached} | {whole:.1f}x | {own:.1f}x | {', '.join(missed)} |")


if __name__ == "__main__":
    main()
