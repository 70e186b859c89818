"""Whole searches, in which a second worker joins, does a few jobs and is killed in the next."""

import json
import os
import sys
import threading
from contextlib import contextmanager

import pytest
from fault_helpers import eventually, journals
from helpers import churn_table, trial_runs

from prefect_hpo import minimize, resume, tune
from prefect_hpo.core.jobs import Asked, Scored
from prefect_hpo.tasks.steps import TaskSteps
from prefect_hpo.tracking.journal import read_journal

# The lasting worker's first job waits for the kill, so the other worker must be used at once.
SCRIPT = """
import json, os, pathlib, signal, time

FOLDER = pathlib.Path({folder!r})
calls = 0

def act(fatal_call, **facts):
    global calls
    if (worker := os.environ.get("DASK_WORKER")) is None:
        return None
    calls += 1
    with (FOLDER / "calls").open("a") as log:
        print(json.dumps(dict(facts, worker=worker, file=__file__)), file=log)
    if worker == "doomed" and calls == fatal_call:
        os.kill(os.getppid(), signal.SIGKILL)
        (FOLDER / "killed").touch()
        time.sleep(600)
    deadline = time.monotonic() + 300
    while worker == "lasting" and not (FOLDER / "killed").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return worker
"""
USERS = """
def accuracy(estimator, X, y):
    from {script} import act
    act(5)
    return (estimator.predict(X) == y).mean()

def descend(params, budget, checkpoint):
    from {script} import act
    done, weight = checkpoint.get("done", 0), checkpoint.get("weight", 1.0)
    worker = act(3, done=done, budget=budget, maker=checkpoint.get("maker"))
    weight *= (1 - params["rate"]) ** (budget - done)
    checkpoint.update(done=budget, weight=weight, maker=worker)
    return weight
"""


@contextmanager
def second_worker(cluster, dask_client, folder, monkeypatch):
    """Gives the user's module, which imports another one only on the workers."""
    module, script = f"user_{folder.name}", f"script_{folder.name}"
    (folder / f"{module}.py").write_text(USERS.format(script=script))
    (folder / f"{script}.py").write_text(SCRIPT.format(folder=str(folder)))
    monkeypatch.syspath_prepend(folder)

    def join():
        eventually((folder / "calls").exists)
        cluster.add_worker("doomed", "--no-nanny")

    threading.Thread(target=join, daemon=True).start()
    yield module
    del sys.modules[module]
    assert (folder / "killed").exists()
    eventually(lambda: not cluster.remains(dask_client))
    # Each worker got its own copy of the user's code, once.
    copies = {(call["worker"], call["file"]) for call in calls_in(folder)}
    assert sorted(worker for worker, _ in copies) == ["doomed", "lasting"]
    assert all(file.startswith(str(cluster.folder)) for _, file in copies)


def calls_in(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def jobs_of(name):
    """Each was scored once, and without an error."""
    [journal] = journals(name)
    _, events = read_journal(journal)
    jobs = [event.job for event in events if isinstance(event, Asked)]
    scored = [event for event in events if isinstance(event, Scored)]
    assert sorted(event.number for event in scored) == [job.number for job in jobs]
    assert [event.result.error for event in scored if event.result.loss is None] == []
    assert not list(journal.parent.glob("checkpoint-*"))
    return jobs


def test_hyperband_on_a_table(cluster, dask_client, name, client, tmp_path, monkeypatch):
    with second_worker(cluster, dask_client, tmp_path, monkeypatch) as module:
        result = tune(
            churn_table(),
            name=name,
            target="churn",
            metric=f"{module}:accuracy",
            strategy="hyperband",
            cv=2,
            budget={"trials": 12, "min_budget": 3, "max_budget": 27},
            cluster=cluster.address,
            progress=False,
        )
    jobs = jobs_of(name)
    assert any(job.parent is not None for job in jobs)
    assert result.trials["pruned"] and result.trials["complete"]
    assert len(trial_runs(client, result)) == sum(result.trials.values())
    assert (result.decision, result.version) == ("first", 1)
    assert result.holdout_score > 0.7


def test_pbt_on_a_function(cluster, dask_client, name, tmp_path, monkeypatch):
    with second_worker(cluster, dask_client, tmp_path, monkeypatch) as module:
        result = minimize(
            f"{module}:descend",
            {"rate": {"low": 0.01, "high": 0.3}},
            name=name,
            strategy={"name": "pbt", "population": 5, "steps": 3},
            budget={"trials": 7, "max_budget": 9},
            cluster=cluster.address,
            progress=False,
        )
    jobs, calls = jobs_of(name), calls_in(tmp_path)
    assert len(calls) == len(jobs) + 1 == 16
    # No job started from nothing where it had a parent, though the parent's worker was dead.
    assert {(call["done"], call["budget"]) for call in calls} == {(0, 3), (3, 6), (6, 9)}
    assert ("lasting", "doomed") in {(call["worker"], call["maker"]) for call in calls}
    expected, done = 1.0, 0
    for stage in result.schedule or [{"until": 9, "params": result.best_params}]:
        expected *= (1 - stage["params"]["rate"]) ** (stage["until"] - done)
        done = stage["until"]
    assert result.best_value == pytest.approx(expected)


def test_a_stopped_search_resumes_on_a_cluster(cluster, dask_client, name, monkeypatch):
    def where(params):
        return -1 if "DASK_WORKER" in os.environ else params["x"]

    def stop(*arguments):
        raise RuntimeError("stopped")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(TaskSteps, "prune", stop)
        minimize(where, {"x": [3, 2, 1]}, name=name, strategy="grid", workers=1, progress=False)
    result = resume(name, cluster=cluster.address, progress=False)
    assert (result.best_value, result.trials["complete"]) == (-1, 3)
