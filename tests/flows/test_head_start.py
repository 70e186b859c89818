import gc
import os
import sys

import psutil
import pytest
from fault_helpers import eventually
from helpers import churn_table

from prefect_hpo import InputError, tune
from prefect_hpo.core.jobs import Job
from prefect_hpo.core.process import importing
from prefect_hpo.deployments.servers.embedded_server import is_alive
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.training.function_work import FunctionWork
from prefect_hpo.workers.local_pool import LocalPool, WorkerProcess
from prefect_hpo.workers.worker import save_work


def measures_in(spare, folder, **options):
    def objective(params):
        from threadpoolctl import threadpool_info

        threads = {each["user_api"]: each["num_threads"] for each in threadpool_info()}
        return {"value": 0, "pid": os.getpid(), "late": int(os.getenv("SET_LATE", 0)), **threads}

    save_work(FunctionWork(objective, parse_space({"x": [0, 1]})), folder, sys.path)
    with LocalPool(folder, 1, [spare], quiet=True, **options) as pool:
        return pool.fit(Job(0, 0, {"x": 0}), lambda seconds: None).measures


def started_spare():
    (spare := WorkerProcess()).import_ahead("prefect_hpo.training.race_work")
    return spare, spare.executor.submit(os.getpid).result()


def test_a_spare_takes_the_threads_and_variables_that_were_settled_after_it(tmp_path, monkeypatch):
    spare, pid = started_spare()
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    monkeypatch.setenv("SET_LATE", "7")
    found = measures_in(spare, tmp_path, threads=2)
    assert found == {"pid": pid, "late": 7, "blas": 2, "openmp": 2}


def test_a_spare_that_died_costs_no_trial(tmp_path):
    spare, pid = started_spare()
    (process := psutil.Process(pid)).kill()
    eventually(lambda: not is_alive(process))
    assert measures_in(spare, tmp_path)["pid"] != pid


def test_bad_input_leaves_no_spare_behind(name, prefect_client):
    def helpers():
        living = (each for each in psutil.Process().children(recursive=True) if is_alive(each))
        return {each.pid for each in living if "resource_tracker" not in str(each.cmdline())}

    before = helpers()
    with pytest.raises(InputError, match="churn"):
        tune(churn_table(), name=name, target="chrun", progress=False)
    assert helpers() <= before


def test_imports_leave_the_collector_as_they_found_it():
    with importing():
        assert not gc.isenabled()
    assert (gc.isenabled(), gc.get_freeze_count()) == (True, 0)
    gc.disable()
    try:
        with importing():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
