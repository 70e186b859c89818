"""A scheduled study, and the processes that run it."""

import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
from helpers import BIN, churn_table
from prefect.client.schemas.filters import FlowRunFilter

PASSWORD = "correct-horse-battery"
# Each reading finds 150 more rows, provided that the password has reached the process.
GROWING = f"""
import os, pathlib, pandas as pd

def rows():
    assert os.environ["TABLE_PASSWORD"] == "{PASSWORD}"
    here = pathlib.Path(__file__).parent
    with (here / "readings").open("a") as readings:
        readings.write("x")
        return pd.read_csv(here / "all.csv").head(300 + 150 * readings.tell())
"""


def growing_study(folder, name):
    folder.mkdir()
    churn_table(3000).to_csv(folder / "all.csv", index=False)
    (folder / "growing.py").write_text(GROWING)
    study = {
        "name": name,
        "data": {"source": "growing:rows", "target": "churn"},
        "model": "linear",
        "strategy": "random",
        "cv": 2,
        "workers": 1,
        "budget": {"trials": 3},
        "schedule": {"interval": "15s"},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def eventually(condition, logs):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, [log.read_text() for log in logs.glob("*.log")]
        time.sleep(0.5)
    return found


@contextmanager
def running(command, log, **env):
    quick = {"PREFECT_RUNNER_POLL_FREQUENCY": "2", "PREFECT_WORKER_QUERY_SECONDS": "2"}
    soon = {"PREFECT_WORKER_PREFETCH_SECONDS": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env={**os.environ, **quick, **soon, "TABLE_PASSWORD": PASSWORD, **env},
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def worker_command(pool):
    options = ["--pool", pool, "--type", "process", "--install-policy", "never"]
    return [BIN / "prefect", "worker", "start", *options]


def started_runs(api, deployment):
    where = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment.id]}})
    return [
        run for run in api.read_flow_runs(flow_run_filter=where) if not run.state.is_scheduled()
    ]
