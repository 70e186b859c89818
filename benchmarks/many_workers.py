"""How busy one coordinator keeps many workers.

    python benchmarks/many_workers.py

First the real flow drives 256 slots of a real Dask cluster on loopback, whose fits sleep for about
a minute. That gives the coordinator's CPU costs. A simulation then charges those costs, and each
strategy's own CPU time, to one core, for other sizes and strategies.
"""

import argparse
import asyncio
import heapq
import logging
import multiprocessing
import os
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

import psutil

from prefect_hpo.core.home import home
from prefect_hpo.core.jobs import Result, Scored
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.process import switch_off_telemetry
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

WORKERS, THREADS, MINUTE = 256, 16, 60.0
SPACE = {name: {"low": -5.0, "high": 5.0} for name in "wxyz"}
PARTS = {
    "MainThread": "sample, evaluate and prune tasks, with ask, tell and the journal",
    "ThreadPoolExecutor": "train task, and submitting to Dask",
    "IO loop": "Dask's client",
    "mlflow-writer": "MLflow write, to SQLite",
    "": "Prefect's events and logs, and the rest",
}


def bowl(params):
    return sum(value**2 for value in params.values())


def duration(params, mean):
    return mean * random.Random(repr(params)).uniform(0.75, 1.25)


def busy_share(spans, workers, start, end):
    busy = sum(max(min(b, end) - max(a, start), 0) for a, b in spans)
    return busy / (workers * (end - start))


class InThread:
    """Stands in for a Dask worker's processes, 256 of which need more memory than most machines."""

    def __init__(self, folder, *arguments, **options):
        self.folder = folder

    def run(self, function, arguments, interruption, crashed):
        return function(self.folder, *arguments)

    def wait_until_ready(self):
        pass

    close = wait_until_ready


def serve(pipe, folder):
    import dask
    from distributed import Scheduler, Worker

    from prefect_hpo.workers.cluster import workspace

    async def run():
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
        async with AsyncExitStack() as stack:
            address = (await stack.enter_async_context(Scheduler(**local))).address
            for _ in range(WORKERS // THREADS):
                worker = Worker(address, nthreads=THREADS, memory_limit=0, **local)
                await stack.enter_async_context(worker)
            pipe.send(address)
            await asyncio.to_thread(pipe.poll, None)

    workspace.LocalPool = InThread
    logging.getLogger("distributed").setLevel(logging.ERROR)
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
    with dask.config.set({**quiet, "temporary-directory": folder}):
        asyncio.run(run())


@contextmanager
def sleeping_cluster(folder):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, folder))
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


@dataclass
class Reading:
    at: float
    told: int
    cpu: Counter


def read_when(event, count):
    """The CPU time of each part's threads, once the journal holds that many such events."""
    while True:
        journal = b"".join(path.read_bytes() for path in home("searches").glob("*/*/journal.jsonl"))
        if journal.count(f'"{event}"'.encode()) >= count:
            break
        time.sleep(0.25)
    names, cpu = {thread.native_id: thread.name for thread in threading.enumerate()}, Counter()
    for thread in psutil.Process().threads():
        if thread.id != threading.get_native_id():
            part = next(each for each in PARTS if names.get(thread.id, "").startswith(each))
            cpu[part] += thread.user_time + thread.system_time
    return Reading(time.time(), journal.count(b'"told"'), cpu)


def measure(address, trials):
    """Gives the CPU seconds of a job, and the share of a core that each job in flight takes."""
    from prefect_hpo import minimize
    from prefect_hpo.tracking.journal import read_journal

    def nap(params):
        began = time.time()
        time.sleep(duration(params, MINUTE))
        return {"value": bowl(params), "began": began, "ended": time.time()}

    def watch():
        readings.append(read_when("asked", 1))
        read_when("asked", WORKERS)
        time.sleep(5)  # Prefect is still sending the first tasks' events.
        readings.append(read_when("asked", WORKERS))
        readings.append(read_when("told", 1))
        readings.append(read_when("asked", trials))

    readings = []
    threading.Thread(target=watch, daemon=True).start()
    minimize(nap, SPACE, strategy="random", trials=trials, cluster=address, progress=False)
    first, full, idle, last = readings
    _, events = read_journal(next(home("searches").glob("*/*/journal.jsonl")))
    results = [event.result for event in events if isinstance(event, Scored)]
    spans = [(each.measures["began"], each.measures["ended"]) for each in results]
    print(f"The real coordinator, {WORKERS} workers, {len(spans)} trials of about a minute")
    for since, reading in {"the first trial": first, "all had work": full}.items():
        share = busy_share(spans, WORKERS, reading.at, last.at)
        print(f"  Busy from when {since} until the last trial began: {share:.1%}")
    waiting = {part: (idle.cpu[part] - full.cpu[part]) / (idle.at - full.at) for part in PARTS}
    print(f"  Waiting for all of them takes {sum(waiting.values()):.1%} of a core")
    costs = {}
    for part, meaning in PARTS.items():
        spent = last.cpu[part] - idle.cpu[part] - waiting[part] * (last.at - idle.at)
        costs[part] = spent / (last.told - idle.told)
        print(f"  {1000 * costs[part]:5.1f} ms a job: {meaning}")
    print(f"  {1000 * sum(costs.values()):5.1f} ms a job in all")
    print(f"  Memory: {psutil.Process().memory_info().rss / 1e6:.0f} MB")
    return sum(costs.values()), sum(waiting.values()) / WORKERS


class OneCore(Simulation):
    """All of a job's cost delays its start, even what really happens in the background."""

    def __init__(self, strategy, seconds, job_cost, waiting_cost):
        def objective(job):
            return Result(bowl(job.params), seconds=duration(job.params, seconds))

        super().__init__(strategy, objective)
        self.spans, self.thinking = [], 0.0
        self._job_cost, self._waiting_cost = job_cost, waiting_cost

    def _charge(self, cpu):
        self.now += cpu / max(1 - self._waiting_cost * len(self._running), 0.01)

    def _timed(self, step, argument):
        began = time.process_time()
        answer = step(argument)
        self.thinking += (spent := time.process_time() - began)
        self._charge(spent)
        return answer

    def sample(self, after):
        return self._timed(super().sample, after)

    def prune(self, evaluated):
        return self._timed(super().prune, evaluated)

    def train(self, sampled):
        self._charge(self._job_cost)
        super().train(sampled)
        self.spans.append((self.now, self.now + self._objective(sampled.job).seconds))

    def wait(self):
        ended, _, trained = heapq.heappop(self._running)
        self.now = max(self.now, ended)
        return trained


def simulate(name, workers, seconds, waves, costs):
    problem = Problem(parse_space(SPACE), trials=waves * workers, workers=workers)
    run = OneCore(make_strategy(name, problem), seconds, *costs).run()
    share = busy_share(run.spans, workers, 0, run.spans[-1][0])
    thinking = 1000 * run.thinking / len(run.spans)
    print(f"{name:10} {workers:7} {seconds:7g} {share:7.1%} {thinking:17.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3 * WORKERS, help="Of the real search.")
    parser.add_argument("--waves", type=int, default=5, help="Simulated trials per worker.")
    parser.add_argument(
        "--strategies", default="cma_es,tpe,auto", help="To simulate beside random."
    )
    parser.add_argument(
        "--costs",
        type=float,
        nargs=2,
        metavar=("MS", "PERCENT"),
        help="A job's cost and that of waiting, from an earlier run. Skips the real search.",
    )
    arguments = parser.parse_args()
    for name in [each for each in os.environ if each.startswith(("PREFECT_API", "MLFLOW_TRACK"))]:
        del os.environ[name]
    switch_off_telemetry()
    if arguments.costs:
        costs = arguments.costs[0] / 1000, arguments.costs[1] / 100 / WORKERS
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.environ["PREFECT_HPO_HOME"] = folder
            with sleeping_cluster(folder) as address:
                costs = measure(address, arguments.trials)
    print("\nSimulated  Workers Seconds    Busy  Ask and tell, ms")
    for workers in (WORKERS, 512, 768, 1024, 1536, 2048):
        simulate("random", workers, MINUTE, arguments.waves, costs)
    for seconds in (30, 20, 10, 5):
        simulate("random", WORKERS, seconds, arguments.waves, costs)
    for name in filter(None, arguments.strategies.split(",")):
        simulate(name, WORKERS, MINUTE, arguments.waves, costs)


if __name__ == "__main__":
    main()
