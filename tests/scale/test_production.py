"""The set-up of docs/scaling.md: both servers on PostgreSQL, and a process worker."""

import os
import socket
import uuid
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
from helpers import BIN, run_command
from prefect.client.orchestration import SyncPrefectClient
from scheduling_helpers import (
    PASSWORD,
    eventually,
    growing_study,
    running,
    started_runs,
    worker_command,
)
from sqlalchemy import NullPool, create_engine, make_url, text

from prefect_hpo.deployments.servers.embedded_server import wait_until_healthy

SERVER = os.environ.get("HPO_TEST_POSTGRES_URL")
pytestmark = pytest.mark.skipif(
    not SERVER,
    reason="needs PostgreSQL: set HPO_TEST_POSTGRES_URL to postgresql://USER:PASSWORD@HOST/postgres",
)


def address(driver, database=None):
    url = make_url(SERVER).set(drivername=f"postgresql+{driver}", database=database)
    return url.render_as_string(hide_password=False)


def query(database, statement):
    options = {"isolation_level": "AUTOCOMMIT", "poolclass": NullPool}
    with create_engine(address("psycopg2", database), **options).connect() as connection:
        answer = connection.execute(text(statement))
        return [tuple(row) for row in answer] if answer.returns_rows else None


@contextmanager
def new_database():
    query(None, f"create database {(name := f'hpo_test_{uuid.uuid4().hex}')}")
    try:
        yield name
    finally:
        query(None, f"drop database {name} with (force)")


def on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return f"http://127.0.0.1:{port}", ["--host", "127.0.0.1", "--port", str(port)]


def test_a_worker_runs_a_deployed_study_with_both_servers_on_postgresql(tmp_path):
    study, home = growing_study(tmp_path / "study", "demand"), tmp_path / "home"
    with ExitStack() as stack:
        prefect_db, mlflow_db = (stack.enter_context(new_database()) for _ in range(2))
        prefect_url, options = on_loopback()
        prefect = running(
            [BIN / "prefect", "server", "start", *options, "--no-ui"],
            tmp_path / "prefect.log",
            PREFECT_HOME=str(tmp_path / "prefect"),
            PREFECT_SERVER_DATABASE_CONNECTION_URL=address("asyncpg", prefect_db),
            PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE="200",
            PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL="1",
        )
        mlflow_url, options = on_loopback()
        options += ["--workers", "1", "--artifacts-destination", tmp_path / "artifacts"]
        mlflow = running(
            [BIN / "mlflow", "server", *options],
            tmp_path / "mlflow.log",
            MLFLOW_BACKEND_STORE_URI=address("psycopg2", mlflow_db),
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            PATH=str(BIN),  # With `docker` on its path, the server contacts the Docker daemon.
        )
        servers = [psutil.Process(stack.enter_context(each).pid) for each in (prefect, mlflow)]
        wait_until_healthy(f"{prefect_url}/api/health", servers[0], tmp_path / "prefect.log")
        api = stack.enter_context(SyncPrefectClient(f"{prefect_url}/api"))
        # The worker is not told where MLflow is: the deployment says so.
        env = {"PREFECT_API_URL": f"{prefect_url}/api", "PREFECT_HPO_HOME": str(home)}
        stack.enter_context(running(worker_command("hpo"), tmp_path / "worker.log", **env))
        wait_until_healthy(f"{mlflow_url}/health", servers[1], tmp_path / "mlflow.log")
        eventually(api.read_work_pools, tmp_path)

        env |= {"MLFLOW_TRACKING_URI": mlflow_url, "TABLE_PASSWORD": PASSWORD}
        deployed = run_command("deploy", study, "--pool", "hpo", env=env)
        assert deployed.returncode == 0, deployed.stderr
        deployment = api.read_deployment_by_name("hpo-retune/demand")
        [run, *_] = eventually(lambda: started_runs(api, deployment), tmp_path)
        api.pause_deployment(deployment.id)
        eventually(lambda: all(r.state.is_final() for r in started_runs(api, deployment)), tmp_path)
        assert api.read_flow_run(run.id).state.is_completed(), (tmp_path / "worker.log").read_text()

        tasks = {name.split()[0] for (name,) in query(prefect_db, "select name from task_run")}
        assert {"sample", "train", "evaluate", "prune", "refit", "register"} <= tasks
        states = query(mlflow_db, "select value from tags where key = 'hpo.state'")
        assert states.count(("complete",)) >= 3
        assert query(mlflow_db, "select distinct status from runs") == [("FINISHED",)]
        champion = httpx.get(
            f"{mlflow_url}/api/2.0/mlflow/registered-models/alias",
            params={"name": "demand", "alias": "champion"},
            trust_env=False,
        ).json()["model_version"]
        assert champion["source"].startswith("mlflow-artifacts:")
        assert list((tmp_path / "artifacts").rglob("MLmodel"))
    assert not list(home.rglob("*.db"))
