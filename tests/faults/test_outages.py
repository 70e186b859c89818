import os
import re
import subprocess
import sys
from collections import Counter

import mlflow.pyfunc
import pytest
from fault_helpers import (
    LINE,
    assert_logged_once,
    eventually,
    http_proxy,
    journal_text,
    tcp_proxy,
    watch_new_processes,
)
from helpers import churn_table, plan_for
from mlflow.exceptions import RestException

from benchmarks.planning import header_of
from prefect_hpo import InputError, SearchError, minimize, resume, tune
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer
from prefect_hpo.deployments.servers.mlflow_server import mlflow_ui
from prefect_hpo.tracking import history, run_writer, store
from prefect_hpo.tracking.store import connect, embedded_uri, own_mlflow_settings


@pytest.fixture(scope="module")
def server(shared_home, tmp_path_factory):
    """The MLflow server of `prefect-hpo ui`, which must not call out either."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        watch_new_processes(patch, folder)
        with mlflow_ui(embedded_uri(), 0) as url:
            patch.undo()
            yield url
    assert "uvicorn" in (folder / "watched").read_text()
    (folder / "calls").touch()
    assert set((folder / "calls").read_text().splitlines()) <= {"local"}


@pytest.fixture
def proxy(server, monkeypatch):
    with http_proxy(server) as relay:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", relay.url)
        for setting, value in store.HTTP_DEFAULTS.items():
            monkeypatch.setenv(setting, value)
        for constant in ("GRACE_SECONDS", "RETRY_SECONDS", "REMEMBERED_SECONDS"):
            monkeypatch.setattr(store, constant, 0.1)
        monkeypatch.setattr(run_writer, "RETRY_SECONDS", 0.1)
        yield relay


def losing_first_replies():
    """Each kind of call takes effect the first time, but its caller never hears so."""
    seen = Counter()

    def fault(path):
        seen[kind := re.sub(r"\?.*|[0-9a-f]{32}", "", path)] += 1
        # Both tries of a create, so that the repeat is ours and not only the HTTP client's.
        return "lost" if seen[kind] in ((1, 3, 4) if "runs/create" in kind else (1,)) else None

    return fault


def test_a_search_outlasts_mlflow_and_its_model_is_registered_once(name, proxy, monkeypatch):
    study = {"name": name, "target": "churn", "model": "linear", "strategy": "random"}
    table = churn_table(300)
    proxy.fault = lambda path: "refused"
    with pytest.raises(SearchError, match=f"prefect-hpo resume {name}") as raised:
        tune(table, trials=4, workers=1, progress=False, **study)
    kept = re.search(r"model is kept in (\S+)\. ", str(raised.value))[1]
    answers = mlflow.pyfunc.load_model(kept).predict(table.drop(columns="churn"))
    assert (answers == table.churn).mean() > 0.7

    proxy.fault = losing_first_replies()
    monkeypatch.setattr(store, "GRACE_SECONDS", 300)
    result = resume(name, progress=False)

    proxy.fault, client = lambda path: None, connect()
    (version,) = client.search_model_versions(f"name = '{name}'")
    assert (result.decision, result.champion_version) == ("first", int(version.version))
    assert len(client.search_logged_models([client.get_run(result.run_id).info.experiment_id])) == 1
    assert any("could not be read from MLflow" in note for note in result.notes)
    assert_logged_once(client, name)

    # A new column changes no row's identity, whether MLflow answers or only this machine knows.
    for fault in (None, "refused"):
        proxy.fault = lambda path, fault=fault: fault
        plan = plan_for(table.assign(new=table.age % 7), **study)
        assert plan.table.identity_columns == ["age", "joined", "plan", "spend"]
        assert header_of(plan).identity_is_sure == (fault is None)


def test_the_search_never_waits_for_a_hung_mlflow(name, proxy, monkeypatch):
    monkeypatch.setenv(store.TIMEOUT, "3")
    monkeypatch.setattr(store, "GRACE_SECONDS", 300)
    hung = []

    def fault(path):
        """MLflow answers again only once the search has ended."""
        if journal_text(name) and '"ended"' not in journal_text(name):
            hung.append(path)
            return "hung"
        return None

    proxy.fault = fault
    result = minimize(lambda p: p["x"], LINE, name=name, strategy="random", trials=20, workers=1)

    assert hung
    assert result.trials["complete"] == 20
    assert_logged_once(connect(), name)


def test_waits_are_short_unless_the_user_has_set_them(monkeypatch):
    monkeypatch.setattr(os, "environ", {store.TIMEOUT: "77"})
    with own_mlflow_settings():
        waits = {name: os.environ[name] for name in store.HTTP_DEFAULTS}
    assert waits == {store.TIMEOUT: "77", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
    assert os.environ == {store.TIMEOUT: "77"}


def test_a_refusal_is_no_outage(client):
    def refused():
        raise RestException({"message": "Wrong password.", "error_code": "UNAUTHENTICATED"})

    with pytest.raises(RestException, match="Wrong password"):
        store.unless_down(client, refused, None)


SCRIPT = """
import os, sys, time
from prefect_hpo import minimize
from prefect_hpo.deployments import flow_runs

def objective(params):
    while os.path.exists("wait"):
        time.sleep(0.05)
    return 7.0

flow_runs.GRACE_SECONDS = 6
space = {"x": {"low": 0, "high": 99}}
result = minimize(objective, space, name=sys.argv[1], strategy="random", trials=9, workers=1)
print(result.best_value)
"""


def test_a_prefect_that_hangs_for_good_costs_no_result(name, client, prefect_client, tmp_path):
    (tmp_path / "wait").touch()
    with (
        tcp_proxy((prefect := EmbeddedServer()).url) as relay,
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, name],
            cwd=tmp_path,
            env={**os.environ, "PREFECT_API_URL": f"{relay.url}/api"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as running,
    ):
        try:
            eventually(lambda: '"asked"' in journal_text(name) or running.poll() is not None)
            relay.is_hung = True
            (tmp_path / "wait").unlink()
            answer, said = running.communicate(timeout=300)
        finally:
            running.kill()
    prefect.leave()

    assert (running.returncode, answer) == (0, "7.0\n"), said
    assert "stopped answering" in said
    flow_run_id = history.parent_runs(client, name)[0].data.tags["hpo.flow_run_id"]
    assert prefect_client.read_flow_run(flow_run_id).state_name == "Running"
    with pytest.raises(InputError, match="has finished"):
        resume(name)
    assert prefect_client.read_flow_run(flow_run_id).state_name == "Completed"
    assert_logged_once(client, name)
