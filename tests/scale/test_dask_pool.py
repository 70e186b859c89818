import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
from cluster_helpers import Cluster
from fault_helpers import eventually

from benchmarks.planning import plan_of
from prefect_hpo import InputError, SearchError
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.deployments.servers.embedded_server import is_alive
from prefect_hpo.study.loading import load_function_study
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.training.function_work import FunctionWork
from prefect_hpo.workers.cluster import connection, worker_handle
from prefect_hpo.workers.cluster.pool import DaskPool
from prefect_hpo.workers.worker import save_work

SPACE = {"x": ["well", "crash", "greedy", "hang", "fatal"]}


def snapshot(folder):
    def objective(params):
        if params["x"] == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if params["x"] == "fatal":
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        held = b"x" * (400_000_000 * (params["x"] == "greedy"))
        if params["x"] != "well":
            (folder / "fitting").write_text(f"{os.getpid()}\n")
            time.sleep(600)
        return {"value": len(held), "pid": os.getpid()}

    save_work(FunctionWork(objective, parse_space(SPACE)), folder, sys.path)


@contextmanager
def pool_on(address, folder, **options):
    snapshot(folder)
    with DaskPool(folder, address, {}, **options) as pool:
        pool.wait_until_ready()
        yield pool


def fit(pool, x, interruption=lambda seconds: None):
    return pool.fit(Job(0, 0, {"x": x}), interruption)


def fitting_process(folder):
    file = folder / "fitting"
    eventually(lambda: file.exists() and file.read_text().endswith("\n"))
    return psutil.Process(int(file.read_text()))


def test_a_crash_or_a_limit_costs_one_trial(cluster, dask_client, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_handle, "CHUNK_BYTES", 1000)
    workers = dask_client.nthreads()
    with pool_on(cluster.address, tmp_path, memory=250_000_000) as pool:
        assert "died" in fit(pool, "crash").error
        assert "ran out of memory" in fit(pool, "greedy").error
        (tmp_path / "fitting").unlink(missing_ok=True)

        # A trial's own limit depends on the seconds run, and the search's does not.
        for after, verdict in ((0.5, Result(error="overdue")), (0, Result(stopped=True))):

            def interruption(seconds, after=after, verdict=verdict):
                return verdict if seconds >= after and (tmp_path / "fitting").exists() else None

            assert fit(pool, "hang", interruption) == verdict
            assert fit(pool, "well").loss == 0
            assert not psutil.pid_exists(int((tmp_path / "fitting").read_text()))
            (tmp_path / "fitting").unlink()

        # Someone else's task holds the only thread for longer than this job's limit.
        gate, asked = tmp_path / "gate", []

        def occupy():
            gate.touch()
            while gate.exists():
                time.sleep(0.05)

        def limit(seconds):
            if seconds > 0.2 and gate.exists():
                asked.append(seconds)
                if len(asked) == 3:
                    gate.unlink()
                return Result(error="overdue")
            return None

        other = dask_client.submit(occupy)
        eventually(gate.exists)
        assert fit(pool, "well", limit).loss == 0
        other.release()
    assert dask_client.nthreads() == workers
    eventually(lambda: not cluster.remains(dask_client))
    listeners = [c for p in cluster.family() for c in p.net_connections() if c.status == "LISTEN"]
    assert {each.laddr.ip for each in listeners} == {"127.0.0.1"}


COORDINATOR = """
import pathlib, sys
from prefect_hpo.core.jobs import Job
from prefect_hpo.workers.cluster.pool import DaskPool
DaskPool(pathlib.Path(sys.argv[1]), sys.argv[2], {}).fit(Job(0, 0, {"x": "hang"}), lambda s: None)
"""


def test_a_killed_coordinator_leaves_nothing_on_the_cluster(cluster, dask_client, tmp_path):
    snapshot(tmp_path)
    with subprocess.Popen([sys.executable, "-c", COORDINATOR, tmp_path, cluster.address]) as child:
        try:
            fitting = fitting_process(tmp_path)
            kinds = {type(each) for each in cluster.remains(dask_client)}
            assert kinds == {str, type(tmp_path), psutil.Process}
        finally:
            child.kill()
    eventually(lambda: not cluster.remains(dask_client))
    assert not is_alive(fitting)


def test_a_job_that_kills_workers_fails_but_a_lost_scheduler_fails_none(tmp_path, monkeypatch):
    with Cluster(tmp_path / "dask") as cluster, ThreadPoolExecutor() as threads:
        cluster.add_worker("first", "--no-nanny")
        monkeypatch.setattr(connection, "CONNECT_SECONDS", 3)
        with pool_on(cluster.address, tmp_path) as pool:
            with monkeypatch.context() as patch:
                patch.setattr("prefect_hpo.workers.cluster.pool.MOST_LOSSES", 1)
                assert "were lost while they ran this job" in fit(pool, "fatal").error
            assert pool.capacity == 0
            running = threads.submit(fit, pool, "hang")
            cluster.add_worker("second", "--no-nanny")
            fitting = fitting_process(tmp_path)
            cluster.scheduler.kill()
            with pytest.raises(SearchError, match=r"stopped answering.*resume"):
                running.result()
        eventually(lambda: not is_alive(fitting))


@pytest.mark.parametrize(
    ("package", "found", "message"),
    [
        ("prefect-hpo", None, "does not have prefect-hpo installed"),
        ("prefect-hpo", "0.0.1", "has prefect-hpo 0.0.1 where this machine has"),
        ("scikit-learn", "0.24", "has scikit-learn 0.24 where this machine has"),
    ],
)
def test_unfit_workers_are_refused(cluster, dask_client, tmp_path, package, found, message):
    def pretend(is_on):
        from importlib import metadata
        from types import SimpleNamespace

        def distribution(name):
            if name != package or not is_on:
                return metadata.Distribution.from_name(name)
            if found is None:
                raise metadata.PackageNotFoundError(name)
            return SimpleNamespace(version=found)

        metadata.distribution = distribution

    dask_client.run(pretend, True)
    try:
        with pytest.raises(InputError, match=message), pool_on(cluster.address, tmp_path):
            pass
    finally:
        dask_client.run(pretend, False)


def plan_on(address):
    return plan_of(load_function_study(lambda params: 0, space=SPACE, cluster=address))


def test_a_cluster_that_cannot_be_used_is_bad_input(shared_home, monkeypatch):
    for address in ("http://127.0.0.1:8787", "tcp://me:secret@127.0.0.1:1", "local"):
        with pytest.raises(InputError, match="scheduler's own address") as refusal:
            plan_on(address)
        assert "secret" not in str(refusal.value)
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No Dask scheduler answers at {address}"):
            plan_on(address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match=r"prefect-hpo\[dask\]"):
            plan_on(address)
