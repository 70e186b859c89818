"""Kills searches at random moments, resumes them, and checks that nothing is lost or doubled.

    python benchmarks/faults.py --kills 100 --seed 0

Moments are drawn in CPU time and journal lines, so that a busy machine does not bias them.
Coordinators are forked from one process that has imported the libraries, which saves seconds.
"""

import argparse
import glob
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from prefect_hpo.core.home import home
from prefect_hpo.core.process import switch_off_telemetry
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer, is_alive

FUNCTION_STRATEGIES = ["pbt", "tpe", "hyperband", "cma_es", "asha", "irace", "grid", "genetic"]
FUNCTION_STRATEGIES += ["bohb", "random", "dehb", "gp", "differential_evolution"]
TABLE_STRATEGIES = ["random", "successive_halving", "auto"]
SIGNALS = {"SIGKILL": 7, "SIGTERM": 1, "SIGINT": 1}
PATIENCE_SECONDS = 600
PRELOADED = ["prefect.main", "mlflow.store.tracking.sqlalchemy_store", "mlflow.pyfunc"]
PRELOADED += ["prefect_hpo.api", "prefect_hpo.flows.orchestrator", "prefect_hpo.engine.resuming"]
PRELOADED += ["prefect_hpo.report.page", "optuna"]


@dataclass
class Case:
    """One search. `fresh` gives it a new home, so that kills also hit the stores' creation."""

    name: str
    strategy: str
    workers: int
    is_table: bool
    fresh: bool
    calls: Path
    victims: list = field(default_factory=list)
    journals: list = field(default_factory=list)

    def study(self, name, calls):
        from prefect_hpo.study.loading import load_function_study, load_study

        options = {"name": name, "strategy": self.strategy, "workers": self.workers}
        if self.is_table:
            from sklearn.datasets import load_breast_cancer

            frame = load_breast_cancer(as_frame=True).frame.iloc[:, -6:]
            return load_study(frame, target="target", model="linear", trials=6, cv=3, **options)

        def objective(params, budget, checkpoint, fold):
            with Path(calls).open("a") as log:
                log.write("call\n")
            time.sleep(0.005)
            # Each step adds to the checkpoint, so a lost or stale one changes the value.
            checkpoint["steps"] = checkpoint.get("steps", 0) + 1
            return (params["x"] - 1) ** 2 + params["y"] / budget + checkpoint["steps"] + fold / 9

        space = {"x": {"low": -5.0, "high": 5.0}, "y": {"low": 0.01, "high": 1.0, "log": True}}
        return load_function_study(objective, space=space, trials=40, max_budget=9, **options)

    def journal(self):
        """The whole lines of the search's journal."""
        # Path.glob raises if the search removes a folder while it is being listed.
        names = glob.glob(f"{self.name}/*/*.jsonl", root_dir=home("searches"))  # noqa: PTH207
        found = [(home("searches") / name).read_bytes() for name in names]
        assert len(found) <= 1, "The search was begun twice."
        return b"".join(found).rpartition(b"\n")[0]


def coordinate(case, environment, is_first):
    """What a user does: start the search, or else resume it. Exits with 0 once it has finished."""
    from prefect_hpo import InputError, SearchError, resume
    from prefect_hpo.api import launch
    from prefect_hpo.deployments.servers.prefect_server import leave_embedded_servers

    os.environ.update(environment)
    os.dup2(os.open(case.calls.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        try:
            if not is_first:
                resume(case.name, progress=False)
        except InputError as error:
            is_first = "it has no search" in str(error)
            if not is_first and "has finished" not in str(error):
                raise
        if is_first:
            launch(case.study(case.name, case.calls), progress=False)
    except (KeyboardInterrupt, SearchError) as error:
        sys.exit(repr(error))
    finally:
        leave_embedded_servers()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "Something hangs."
        time.sleep(0.02)


def await_moment(case, process, phase, rng):
    def spend(seconds):
        until = sum(process.cpu_times()[:2]) + seconds
        wait_for(lambda: not is_alive(process) or sum(process.cpu_times()[:2]) >= until)

    if phase == "start":
        spend(rng.uniform(0, 1.5 if case.fresh else 0.3))
        return
    lines = case.journal().count(b"\n") + rng.randint(1, 8 if case.is_table else 40)

    def has_come():
        journal = case.journal()
        return b'"ended"' in journal or (phase == "search" and journal.count(b"\n") >= lines)

    wait_for(lambda: not is_alive(process) or has_come())
    if phase == "finish":
        spend(rng.uniform(0, 1.0 if case.is_table else 0.6))


def named(processes, text):
    found = []
    for each in processes:
        with suppress(psutil.Error):
            found += [each] * any(text in part for part in each.cmdline())
    return found


class Supervisor:
    def __init__(self, seed, server_share):
        self.rng, self.server_share, self.tally = random.Random(seed), server_share, Counter()
        self.forks = multiprocessing.get_context("forkserver")
        self.forks.set_forkserver_preload(PRELOADED)
        self.server = None

    def keep_server(self):
        if self.server is None or not self.server.is_running:
            self.release_server()
            self.server = EmbeddedServer()
        self.server.wait_until_ready()

    def release_server(self):
        if self.server is not None:
            self.server.leave()
            self.server = None

    def launch(self, case, is_first):
        if not case.fresh:
            self.keep_server()
        environment = {"PREFECT_HPO_HOME": os.environ["PREFECT_HPO_HOME"]}
        child = self.forks.Process(target=coordinate, args=(case, environment, is_first))
        child.start()
        return child

    def run(self, case):
        first = ["start"] * (3 if case.fresh else 1)
        later = ["search", "finish", "finish"] if case.is_table else ["search"] * 3 + ["finish"]
        child = self.launch(case, is_first=True)
        for phase in first + later + ["finish"] * case.is_table:
            with suppress(psutil.NoSuchProcess):
                await_moment(case, process := psutil.Process(child.pid), phase, self.rng)
                if not child.is_alive() and child.exitcode and "server" in case.victims:
                    child = self.launch(case, is_first=False)
                elif child.is_alive():
                    child = self.strike(case, child, process, phase)
        wait_for(lambda: not child.is_alive())
        # A server that is killed before the flow begins ends the command, with the remedy.
        if child.exitcode and "server" in case.victims:
            child = self.launch(case, is_first=False)
            wait_for(lambda: not child.is_alive())
        assert child.exitcode == 0

    def strike(self, case, child, process, phase):
        family = process.children(recursive=True)
        workers = named(family, "popen_loky")
        ours = [*family, *psutil.Process().children()]
        servers = [each for each in named(ours, "server_process") if is_alive(each)]
        draw = self.rng.random()
        if servers and draw < (0.5 if case.fresh else self.server_share):
            victim, target, how = "server", servers[0], "SIGKILL"
        elif workers and case.workers > 1 and draw > 0.6:
            victim, target, how = "worker", self.rng.choice(workers), "SIGKILL"
        else:
            how = self.rng.choices(list(SIGNALS), list(SIGNALS.values()))[0]
            victim, target = "coordinator", process
        target.send_signal(getattr(signal, how))
        self.tally[victim, how, phase] += 1
        case.victims.append(victim)
        case.journals.append(case.journal())
        if victim != "coordinator":
            return child
        wait_for(lambda: not child.is_alive())
        wait_for(lambda: not any(is_alive(each) for each in family))
        return self.launch(case, is_first=False)


def unbroken_results(case):
    """The same search in a plain loop, with no process, file or server to lose anything."""
    from prefect_hpo.engine.inputs import Inputs
    from prefect_hpo.engine.planning import make_plan
    from prefect_hpo.hpo_strategies.search import Search
    from prefect_hpo.tracking.store import connect

    plan = make_plan(Inputs(case.study(f"{case.name}-unbroken", os.devnull), connect))
    search, checkpoints = (
        Search(plan.new_strategy(), plan.limits, lambda: 0.0, lambda event: None),
        {},
    )
    while (job := search.ask()) is not None:
        result, checkpoints[job.number] = plan.work.run(job, deepcopy(checkpoints.get(job.parent)))
        search.score(job, result)
        search.tell(job)
    return search.ledger


def check_journal(case):
    from prefect_hpo.tracking.journal import read_journal

    assert all(case.journal().startswith(each) for each in case.journals), "Events were lost."
    (path,) = home("searches").glob(f"{case.name}/*/*.jsonl")
    header, events = read_journal(path)
    ledger = header.ledger(events)
    assert len(events) == 3 * len(ledger.jobs) + 1, "A job was asked, scored or told twice."
    assert ledger.counts["failed"] <= case.victims.count("worker"), "A kill cost a further trial."
    if not case.is_table:
        calls = len(case.calls.read_text().split())
        most_folds = max(len(job.folds or [0]) for job in ledger.jobs.values())
        needed = sum(len(job.folds or [0]) for job in ledger.jobs.values())
        assert calls - needed <= most_folds * case.workers * len(case.victims), "Fits were redone."
    if case.workers == 1:
        unbroken = unbroken_results(case)
        assert ledger.jobs == unbroken.jobs, "The search differs from an unbroken one."
        losses = [[round(r.loss, 9) for r in each.results.values()] for each in (ledger, unbroken)]
        assert losses[0] == losses[1]
    left = {each.name for each in home("searches", case.name).rglob("*") if each.is_file()}
    assert left == {"journal.jsonl", "workers.log"}, left
    return ledger


def check_servers(case, ledger, api_url):
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.filters import FlowRunFilter

    from prefect_hpo.tracking.store import all_runs, connect

    experiment = (client := connect()).get_experiment_by_name(case.name).experiment_id
    runs = list(all_runs(client, experiment, "tags.`hpo.search` != ''"))
    (parent,) = [run for run in runs if "hpo.trial" not in run.data.tags]
    assert parent.info.status == "FINISHED" and "hpo.died" not in parent.data.tags
    assert all(run.info.status != "RUNNING" for run in runs)
    tags = [run.data.tags for run in runs if run is not parent]
    logged = sorted(
        (int(t["hpo.trial"]), t["hpo.state"], json.loads(t["hpo.params"])) for t in tags
    )
    assert logged == [(each.number, each.state, each.params) for each in ledger.trials.values()]
    assert {each["mlflow.parentRunId"] for each in tags} == {parent.info.run_id}
    if case.is_table:
        (version,) = client.search_model_versions(f"name = '{case.name}'")
        champion = client.get_model_version_by_alias(case.name, "champion")
        assert (champion.version, champion.tags["hpo.decision"]) == (version.version, "first")
    with SyncPrefectClient(api_url) as prefect:
        own = FlowRunFilter.model_validate({"name": {"like_": f"{case.name}-"}})
        states = {run.state_type.value for run in prefect.read_flow_runs(flow_run_filter=own)}
    assert states and states <= {"COMPLETED", "CRASHED", "FAILED"}, states


def cases(folder, fresh_homes):
    functions, tables = itertools.cycle(FUNCTION_STRATEGIES), itertools.cycle(TABLE_STRATEGIES)
    for number in itertools.count():
        is_table = number % 5 == 1
        strategy = next(tables if is_table else functions)
        fresh = number % 5 == 4 and number // 5 < fresh_homes
        workers = 2 if number % 3 == 2 and not is_table else 1
        name = f"{strategy}-{number}"
        yield Case(name, strategy, workers, is_table, fresh, folder / f"{name}.calls")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fresh-homes", type=int, default=2)
    parser.add_argument("--server-share", type=float, default=0.05)
    parser.add_argument("--home", type=Path, help="Kept afterwards. By default a temporary one.")
    arguments = parser.parse_args()
    for name in [each for each in os.environ if each.startswith(("PREFECT_API", "MLFLOW_TRACK"))]:
        del os.environ[name]
    switch_off_telemetry()
    supervisor = Supervisor(arguments.seed, arguments.server_share)
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        held.callback(supervisor.release_server)
        for case in cases(folder, arguments.fresh_homes):
            if supervisor.tally.total() >= arguments.kills:
                break
            place = folder / case.name if case.fresh else arguments.home or folder / "home"
            if os.environ.get("PREFECT_HPO_HOME") != str(place):
                supervisor.release_server()
            os.environ["PREFECT_HPO_HOME"] = str(place)
            try:
                supervisor.run(case)
                supervisor.keep_server()
                if "server" in case.victims:  # The next touch closes what the server missed.
                    supervisor.launch(case, is_first=False).join()
                check_servers(case, ledger := check_journal(case), supervisor.server.api_url)
            except BaseException:
                print(case.victims, case.calls.with_suffix(".log").read_text(), file=sys.stderr)
                raise
            print(f"{case.name}: {len(case.victims)} kills, {ledger.counts}", flush=True)
    for (victim, how, phase), count in sorted(supervisor.tally.items()):
        print(f"{victim:<12}{how:<9}{phase:<8}{count}")
    print(f"{supervisor.tally.total()} kills; nothing lost or doubled.")


if __name__ == "__main__":
    main()
