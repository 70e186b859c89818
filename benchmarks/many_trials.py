"""One long search of a trivial function: cost per trial, memory, a resume and the next warm start.

    python benchmarks/many_trials.py --trials 10000

The search is killed shortly before its end and resumed. All times are CPU time.
"""

import argparse
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from prefect_hpo.core.home import home
from prefect_hpo.core.process import switch_off_telemetry
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer

NAME = "many-trials"
PARTS = 5
SEARCH = """
import sys
from prefect_hpo import minimize
space = {name: {"low": -5.0, "high": 5.0} for name in "wxyz"}
bowl = lambda params: sum(value**2 for value in params.values())
trials, strategy, warm = int(sys.argv[1]), sys.argv[2], sys.argv[3] == "warm"
minimize(bowl, space, name="many-trials", strategy=strategy, trials=trials, workers=1,
         warm_start=warm, progress=False)
"""
RESUME = "from prefect_hpo import resume; resume('many-trials', progress=False)"


class Watched:
    """A coordinator, and the most memory that it has held."""

    def __init__(self, *arguments):
        self.child = subprocess.Popen([sys.executable, "-c", *map(str, arguments)])
        self.process, self.peak = psutil.Process(self.child.pid), 0

    def until(self, condition):
        while not condition():
            assert self.child.poll() is None
            self.peak = max(self.peak, self.process.memory_info().rss)
            time.sleep(0.2)

    def seconds(self):
        return cpu_seconds(self.process)

    def finish(self):
        _, status, usage = os.wait4(self.child.pid, 0)
        assert status == 0
        self.peak = max(self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        return usage.ru_utime + usage.ru_stime


def report(line):
    print(line, flush=True)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def all_cpu_seconds():
    return sum(map(cpu_seconds, psutil.Process().children(recursive=True)))


def trials_told():
    """Read from the journal's end, where each trial is one job."""
    for path in home("searches").glob("*/*/journal.jsonl"):
        with path.open("rb") as journal:
            journal.seek(max(path.stat().st_size - 2000, 0))
            return max(
                map(int, re.findall(rb'"told", "number": (\d+),', journal.read())), default=0
            )
    return 0


def trials_logged():
    with closing(sqlite3.connect(home() / "mlflow.db")) as store:
        return store.execute("select max(rowid) - 1 from runs").fetchone()[0] or 0


def measure(trials, strategy):
    search, samples = Watched(SEARCH, trials, strategy, "cold"), []

    def is_nearly_logged():
        samples.append((trials_told(), trials_logged(), all_cpu_seconds()))
        return samples[-1][1] >= 0.99 * trials

    search.until(lambda: trials_told() and trials_logged())
    search.until(is_nearly_logged)
    told, logged, seconds = np.array(samples).T
    # The search runs far ahead of its log, so each is timed by its own progress.
    for title, counts in [("searched", told), ("logged", logged)]:
        marks = np.linspace(counts[0], counts[-1], PARTS + 1)
        rising = np.diff(counts, prepend=-1) > 0
        costs = np.diff(np.interp(marks, counts[rising], seconds[rising])) / np.diff(marks)
        report(f"ms a trial {title}, by fifths, over all processes: {(1000 * costs).round(1)}")
    report(f"ms a trial in all: {1000 * (seconds[-1] - seconds[0]) / (logged[-1] - logged[0]):.1f}")
    search.child.kill()
    search.child.wait()
    report(f"Killed with {trials_logged()} trials logged")

    logged, resumed = trials_logged(), Watched(RESUME)
    resumed.until(lambda: trials_logged() > logged)
    report(f"Resume until the next trial is logged: {resumed.seconds():.1f} s")
    report(f"Resume until the end, with the report: {resumed.finish():.1f} s")
    report(f"Coordinator's peak memory: {max(search.peak, resumed.peak) / 1e6:.0f} MB")
    check_log(trials)
    for start in ("warm", "cold"):
        report(f"A {start} search of 5 trials: {Watched(SEARCH, 5, 'tpe', start).finish():.1f} s")


def check_log(trials):
    with closing(sqlite3.connect(home() / "mlflow.db")) as store:
        query = "select count(*), count(distinct name) from runs where lifecycle_stage = 'active'"
        assert store.execute(query).fetchone() == (trials + 1, trials + 1)
        assert store.execute(f"{query} and status != 'FINISHED'").fetchone() == (0, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--strategy", default="random")
    parser.add_argument("--home", type=Path, help="Kept afterwards. By default a temporary one.")
    arguments = parser.parse_args()
    for name in [each for each in os.environ if each.startswith(("PREFECT_API", "MLFLOW_TRACK"))]:
        del os.environ[name]
    switch_off_telemetry()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PREFECT_HPO_HOME"] = str(arguments.home or folder)
        (server := EmbeddedServer()).wait_until_ready()
        try:
            measure(arguments.trials, arguments.strategy)
        finally:
            server.leave()


if __name__ == "__main__":
    main()
