import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from fault_helpers import eventually

from prefect_hpo import InputError
from prefect_hpo.core.jobs import Job
from prefect_hpo.deployments.servers.embedded_server import is_alive
from prefect_hpo.study.loading import load_function_study
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.training.function_work import FunctionWork
from prefect_hpo.workers import local_pool
from prefect_hpo.workers.local_pool import LocalPool
from prefect_hpo.workers.worker import checkpoint_path, load_work, save_work


def snapshot_of(objective, folder):
    save_work(FunctionWork(objective, parse_space({"x": [0, 1]})), folder, sys.path)


@contextmanager
def fits_of(objective, folder, **options):
    snapshot_of(objective, folder)
    with LocalPool(folder, 1, quiet=True, **options) as pool:
        yield lambda x, **job: pool.fit(Job(x, x, {"x": x}, **job), lambda seconds: None)


def test_a_fit_past_the_memory_limit_costs_one_trial(tmp_path):
    def objective(params):
        held = b"x" * (400_000_000 * params["x"])
        time.sleep(600 * params["x"])
        return len(held)

    with fits_of(objective, tmp_path, memory=200_000_000) as fit:
        assert "its limit is 0.2 GB" in fit(1).error
        assert fit(0).loss == 0


def test_a_crash_is_named_by_the_exit_code_in_lokys_message(tmp_path):
    with fits_of(lambda params: os._exit(7), tmp_path) as fit:
        assert fit(0).error == "The worker process died with EXIT(7)."


def test_by_default_a_worker_may_use_the_memory_that_others_leave(monkeypatch):
    monkeypatch.setattr(local_pool, "machine_memory", lambda: 1000)
    limit = local_pool.MemoryLimit(None, workers=4)

    assert limit.objection(0, 700) is None
    assert limit.objection(1, 150) is None  # Together they are over, but this one has its share.
    assert "out of memory" in limit.objection(0, 700)
    limit.release(1)
    assert limit.objection(0, 700) is None


def test_a_memory_limit_needs_its_unit():
    assert load_function_study(abs, worker_memory="1.5GB").worker_memory == 1_500_000_000
    with pytest.raises(InputError, match=r"worker_memory.*unit"):
        load_function_study(abs, worker_memory=4)


def test_a_worker_killed_while_idle_or_asked_to_stop_costs_no_trial(tmp_path):
    def objective(params):
        os.kill(os.getpid(), signal.SIGTERM)
        return os.getpid()

    with fits_of(objective, tmp_path) as fit:
        os.kill(first := int(fit(0).loss), signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(first))
        assert fit(1).loss not in (None, first)


def test_a_checkpoint_that_cannot_be_written_fails_the_search_and_not_the_trial(tmp_path):
    def objective(params, budget, checkpoint):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        checkpoint["weights"] = bytes(5000)
        return 0

    with fits_of(objective, tmp_path) as fit, pytest.raises(OSError, match="too large"):
        fit(1, last=False)
    assert not list(tmp_path.glob(f"{checkpoint_path(tmp_path, 1).name}*"))


COORDINATOR = """
import sys, pathlib
from prefect_hpo.core.jobs import Job
from prefect_hpo.workers.local_pool import LocalPool
LocalPool(pathlib.Path(sys.argv[1]), 1, quiet=True).fit(Job(0, 0, {"x": 0}), lambda s: None)
"""


def test_a_killed_coordinator_takes_a_fit_stuck_in_c_and_its_children_along(tmp_path):
    def objective(params):
        subprocess.Popen(["sleep", "600"])
        Path(tmp_path, "stuck").touch()
        re.match("(a*)*b", "a" * 99)  # Never ends, and lets no other thread run.

    snapshot_of(objective, tmp_path)
    with subprocess.Popen([sys.executable, "-c", COORDINATOR, tmp_path]) as coordinator:
        try:
            eventually((tmp_path / "stuck").exists)
            family = psutil.Process(coordinator.pid).children(recursive=True)
            assert "sleep" in [each.name() for each in family]
        finally:
            coordinator.kill()
    eventually(lambda: not any(map(is_alive, family)))


def test_parts_of_the_work_share_their_arrays(tmp_path):
    table = np.arange(100_000.0)
    save_work([{"work": table}, {"plan": table, "more": table + 1}], tmp_path, sys.path)
    first, second = load_work(tmp_path)

    assert first["work"] is second["plan"]
    assert np.array_equal(second["more"], table + 1)
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 2.1 * table.nbytes
