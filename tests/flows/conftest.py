import pytest

from prefect_hpo.deployments import flow_runs
from prefect_hpo.deployments.servers.prefect_server import prefect_api, wait_for_api


@pytest.fixture
def api(shared_home):
    with prefect_api():
        wait_for_api()
        yield


@pytest.fixture
def heard(monkeypatch):
    sent = []

    def listen(event, resource, payload):
        sent.append((event.removeprefix("prefect-hpo.study."), payload))

    monkeypatch.setattr(flow_runs, "emit_event", listen)
    return sent
