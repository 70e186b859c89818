import atexit
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

# Tests must never reach the servers or stores that the developer has configured.
for variable in [v for v in os.environ if v.startswith(("PREFECT_", "MLFLOW_"))]:
    del os.environ[variable]
SCRATCH = Path(tempfile.mkdtemp(prefix="prefect-hpo-tests-"))
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)

# Set before any library reads them: nothing may call out, and small fits gain nothing by threads.
os.environ.update(
    PREFECT_HPO_HOME=str(SCRATCH / "home"),
    PREFECT_HOME=str(SCRATCH / "prefect"),
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)

from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_home():
    """One embedded home for a test process, so that its Prefect server starts only once."""
    from prefect_hpo.deployments.servers.prefect_server import leave_embedded_servers

    yield Path(os.environ["PREFECT_HPO_HOME"])
    leave_embedded_servers()


@pytest.fixture
def name(shared_home, request):
    """A study name that no other test uses."""
    return f"{request.node.originalname[5:60]}_{uuid.uuid4().hex[:6]}"


@pytest.fixture
def client(shared_home):
    from prefect_hpo.tracking.store import connect

    return connect()


@pytest.fixture(scope="session")
def prefect_client(shared_home):
    from prefect.client.orchestration import SyncPrefectClient

    from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer

    server = EmbeddedServer()
    server.wait_until_ready()
    with SyncPrefectClient(server.api_url) as connected:
        yield connected
    server.leave()


@pytest.fixture
def simulated(monkeypatch, shared_home):
    """Runs FlowSearchCV's real plan, loop and fits in this process, for tests that fit hundreds."""
    from types import SimpleNamespace

    from helpers import simulate

    from benchmarks.planning import plan_of
    from prefect_hpo import api
    from prefect_hpo.engine.kinds.function import tabulate
    from prefect_hpo.engine.searching import require_a_winner

    def launch(study, progress):
        ledger = simulate(plan := plan_of(study))
        require_a_winner(plan, ledger)
        best, candidates = ledger.ranked()[0].number, tabulate(plan, ledger)
        return SimpleNamespace(strategy=plan.strategy_name, best_trial=best, candidates=candidates)

    monkeypatch.setattr(api, "launch", launch)
