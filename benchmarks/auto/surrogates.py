"""`auto` against Optuna's TPE with Hyperband on the YAHPO surrogates, in simulated time."""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks.auto.names import STORE
from benchmarks.strategies import suites
from benchmarks.strategies.runs import Records

PEER = "optuna_tpe_hyperband"
TUNING_TASKS = suites.expand(["epochs", "rows"])
UNSEEN_TASKS = ["lcbench-126026-timed", "lcbench-168330-timed", "xgboost-40981-timed"]


def median_curve(records: list[dict], times: np.ndarray) -> np.ndarray:
    """The median over seeds of the lowest full-budget loss by each time."""
    lowest = [
        [min((loss for at, loss in record["curve"] if at <= t), default=math.inf) for t in times]
        for record in records
    ]
    return np.median(lowest, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="As for benchmarks.strategies --yahpo")
    parser.add_argument("--tasks", nargs="+", default=TUNING_TASKS + UNSEEN_TASKS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--store", type=Path, default=STORE.parent)
    given = parser.parse_args()
    records, speed_ups = Records(given.store, given.folder), []
    print("| Task | Optuna's error | `auto`'s error | Speed-up | Against its own time |")
    print("|---|--:|--:|--:|--:|")
    for task in given.tasks:
        times = np.linspace(0, suites.load(task, given.folder).seconds, 201)[1:]
        curves = []
        for method in (PEER, "auto"):
            for seed in range(given.seeds):
                records.ensure(method, task, seed)
            found = [records.read(method, task, seed) for seed in range(given.seeds)]
            curves.append(median_curve(found, times))
        own, ours = (min(times[each <= curves[0][-1]], default=math.inf) for each in curves)
        speed_ups.append((times[-1] / ours, own / ours))
        errors = " | ".join(f"{each[-1]:.4f}" for each in curves)
        print(f"| {task.removesuffix('-timed')} | {errors} | {_times(speed_ups[-1])} |", flush=True)
    print(f"| Median | | | {_times(np.median(speed_ups, axis=0))} |")


def _times(ratios) -> str:
    return " | ".join(f"{ratio:.1f}x" if ratio else "missed" for ratio in ratios)


if __name__ == "__main__":
    main()
