"""One long search of a trivial function: cost per trial, memory, a resume and the next warm start.

    python benchmarks/many_trials.py --trials 10000

The search is killed shortly before its end and resumed. All times are CPU time.
"""

import argparse
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from prefect_hpo.flows.embedded_server import EmbeddedServer
from prefect_hpo.study.home import home, quieten_libraries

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
            time.sleep(0.1)

    def seconds(self):
        return cpu_seconds(self.process)

    def finish(self):
        _, status, usage = os.wait4(self.child.pid, 0)
        assert status == 0
        self.peak = max(self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        return usage.ru_utime + usage.ru_stime


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def all_cpu_seconds():
    return sum(map(cpu_seconds, psutil.Process().children(recursive=True)))


def journal_size():
    return sum(path.stat().st_size for path in home("searches").glob("*/*/journal.jsonl"))


def trials_told():
    journals = home("searches").glob("*/*/journal.jsonl")
    return sum(path.read_bytes().count(b'"told"') for path in journals)


def trials_logged():
    with closing(sqlite3.connect(home() / "mlflow.db")) as store:
        return store.execute("select max(rowid) - 1 from runs").fetchone()[0] or 0


def measure(trials, strategy):
    search = Watched(SEARCH, trials, strategy, "cold")
    search.until(lambda: journal_size() and trials_told() > 20 and trials_logged() > 20)
    last = trials_logged(), trials_told(), all_cpu_seconds()
    print("Logged   Told  CPU ms a logged trial, over all processes")
    for part in range(1, PARTS + 1):
        goal = min(trials * part // PARTS, int(trials * 0.97))
        search.until(lambda goal=goal: trials_logged() >= goal)
        now = trials_logged(), trials_told(), all_cpu_seconds()
        print(f"{now[0]:6} {now[1]:6}  {1000 * (now[2] - last[2]) / (now[0] - last[0]):.1f}")
        last = now
    search.child.kill()
    search.child.wait()
    print(f"Killed with {trials_told()} trials told and {trials_logged()} logged")

    logged, resumed = trials_logged(), Watched(RESUME)
    resumed.until(lambda: trials_logged() > logged)
    print(f"Resume until the next trial is logged: {resumed.seconds():.1f} s")
    print(f"Resume until the end, with the report: {resumed.finish():.1f} s")
    print(f"Coordinator's peak memory: {max(search.peak, resumed.peak) / 1e6:.0f} MB")
    check_log(trials)
    for start in ("warm", "cold"):
        print(f"A {start} search of 5 trials: {Watched(SEARCH, 5, 'tpe', start).finish():.1f} s")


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
    quieten_libraries()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PREFECT_HPO_HOME"] = str(arguments.home or folder)
        (server := EmbeddedServer()).wait_until_ready()
        try:
            measure(arguments.trials, arguments.strategy)
        finally:
            server.leave()


if __name__ == "__main__":
    main()
