"""python -m benchmarks.orchestration [fresh] [servers] [workers] [rows], when idle"""

import json
import os
import re
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.datasets import load_diabetes

from prefect_hpo.core.process import NO_TELEMETRY
from prefect_hpo.tracking.journal import read_journal

COMMAND = Path(sys.executable).with_name("prefect-hpo")
HAND_BUILT = Path(__file__).with_name("hand_built.py")
REPEATS = 5
TINY = {
    "model": "sklearn.linear_model.Ridge",
    "space": {"alpha": {"low": 1e-4, "high": 10, "log": True}},
    "metric": "r2",
    "cv": 2,
    "strategy": "tpe",
    "warm_start": False,
}


@dataclass
class Cost:
    wall: float
    cpu: float
    peak_gb: float
    folder: Path

    def ledger(self):
        header, events = read_journal(next(self.folder.rglob("journal.jsonl")))
        return header.ledger(events)

    def search_and_fit_seconds(self):
        trials = self.ledger().trials.values()
        return max(t.ended for t in trials), sum(t.seconds for t in trials)


def environment(folder, **more):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "MLFLOW_"))}
    homes = {"PREFECT_HPO_HOME": str(folder), "PREFECT_HOME": str(folder / "prefect")}
    return {**kept, **NO_TELEMETRY, **homes, **more}


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command, folder, watch_memory=False, **more):
    began, cpu, peak = time.perf_counter(), children_cpu(), 0
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            command, cwd=folder, env=environment(folder, **more), stdout=log, stderr=log
        )
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.5)
        if process.wait():
            raise RuntimeError((folder / "log").read_text())
    return Cost(time.perf_counter() - began, children_cpu() - cpu, peak / 1e9, folder)


def ours(scratch, table, trials, study=TINY, **more):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    study = {**study, "data": {"source": str(table), "target": "y"}, "budget": {"trials": trials}}
    (folder / "study.yaml").write_text(json.dumps(study))
    return measure([COMMAND, "tune", "study.yaml"], folder, **more)


def by_hand(scratch, table, trials, **more):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    more.setdefault("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    return measure([sys.executable, HAND_BUILT, table, str(trials)], folder, **more)


def tiny_table(scratch):
    load_diabetes(as_frame=True).frame.rename(columns={"target": "y"}).to_csv(
        path := scratch / "tiny.csv", index=False
    )
    return path


def count(path, table):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(f"select count(*) from {table}").fetchone()[0]


def fresh(scratch):
    table, costs = tiny_table(scratch), {}
    for run in (by_hand, ours):
        one, many = costs[run] = run(scratch, table, 1), run(scratch, table, 300)
        print(
            f"{run.__name__}: 1 trial {one.wall:.1f} s, 300 trials {many.wall:.1f} s, "
            f"{(many.cpu - one.cpu) / 299 * 1000:.0f} ms of CPU a trial, fits included; "
            f"{count(many.folder / 'mlflow.db', 'runs') - 1} trials logged, "
            f"{count(many.folder / 'prefect/prefect.db', 'task_run')} task runs kept"
        )
    for index, what in enumerate(("1 trial", "300 trials")):
        print(f"{what}: {costs[by_hand][index].wall / costs[ours][index].wall:.2f}x faster")


def servers(scratch):
    table, home = tiny_table(scratch), Path(tempfile.mkdtemp(dir=scratch))
    command = [COMMAND, "ui", "--prefect-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(command, env=environment(home), stdout=subprocess.PIPE, text=True) as ui:
        try:
            lines = ui.stdout.readline() + ui.stdout.readline()
            mlflow_url, prefect_url = re.findall(r"http://127.0.0.1:\d+", lines)
            urls = {"MLFLOW_TRACKING_URI": mlflow_url, "PREFECT_API_URL": f"{prefect_url}/api"}
            runs = [
                [run(scratch, table, 1, **urls).wall for run in (by_hand, ours)]
                for _ in range(REPEATS)
            ]
            theirs, mine = np.median(runs, axis=0)
        finally:
            ui.send_signal(signal.SIGINT)
    print(f"servers up, 1 trial: by hand {theirs:.1f} s, ours {mine:.1f} s, {theirs / mine:.2f}x")


def random_table(scratch, rows, columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    table.assign(y=table.x0 * table.x1 + table.x2 + rng.normal(size=rows)).to_parquet(
        path := scratch / f"{rows}.parquet"
    )
    return path


def workers(scratch):
    table, seconds = random_table(scratch, 4000, 20), {}
    space = {"max_iter": 170, "learning_rate": {"low": 0.05, "high": 0.2}}
    for trials in (40, 120):
        for count in (1, 2):
            study = {"space": space, "cv": 2, "strategy": "tpe", "workers": count}
            cost = ours(scratch, table, trials, study, OMP_NUM_THREADS="1")
            seconds[count], fitting = cost.search_and_fit_seconds()
            print(
                f"{count} workers: trials of {fitting / trials:.2f} s, "
                f"search {seconds[count]:.1f} s, "
                f"{fitting / seconds[count] / count:.0%} of it fitting"
            )
        print(f"{trials} trials, 2 workers: {seconds[1] / seconds[2]:.2f}x")


def rows(scratch):
    space = {"max_iter": 10, "learning_rate": {"low": 0.2, "high": 0.4}}
    for size, count in ((100_000, 2), (1_000_000, 2), (1_000_000, 1)):
        study = {"space": space, "cv": 2, "strategy": "tpe", "workers": count}
        cost = ours(scratch, random_table(scratch, size, 50), 2, study, watch_memory=True)
        print(
            f"{size:,} rows, {count} workers: {cost.wall:.0f} s in all, fits of "
            f"{cost.search_and_fit_seconds()[1]:.1f} s, {cost.peak_gb:.1f} GB at the peak"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fresh, servers, workers, rows)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
