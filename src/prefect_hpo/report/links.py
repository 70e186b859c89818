"""Addresses of the run pages, also for the embedded stores as `prefect-hpo ui` serves them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from prefect_hpo.core.home import LOOPBACK, home
from prefect_hpo.core.tags import Tag

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

USUAL_PORTS = {"prefect": 4200, "mlflow": 5000}
# Without this, MLflow opens on its view for language models, which shows no runs.
VIEW = "?workflowType=machine_learning"


def _ports_file() -> Path:
    return home("servers") / "ui-ports.json"


def ui_ports() -> dict[str, int]:
    """The ports that `prefect-hpo ui` last used, and so will use again."""
    with suppress(OSError, ValueError):
        return USUAL_PORTS | dict(json.loads(_ports_file().read_bytes()))
    return dict(USUAL_PORTS)


def remember_port(server: str, url: str) -> None:
    _ports_file().write_text(json.dumps(ui_ports() | {server: int(url.rpartition(":")[2])}))


def needs_ui_command(tracking_uri: str) -> bool:
    return not tracking_uri.startswith(("http", "databricks"))


def run_url(tracking_uri: str, experiment_id: str, run_id: str) -> str | None:
    """A run's page in MLflow. `tracking_uri` must be free of credentials."""
    if tracking_uri.startswith("databricks") or not run_id:
        return None
    base = tracking_uri.rstrip("/")
    if needs_ui_command(tracking_uri):
        base = f"http://{LOOPBACK}:{ui_ports()['mlflow']}"
    return f"{base}/#/experiments/{experiment_id}/runs/{run_id}{VIEW}"


def artifact_url(run: str | None, name: str) -> str | None:
    return run and f"{run.removesuffix(VIEW)}/artifacts/{name}{VIEW}"


def latest_search(client: "MlflowClient") -> "Run | None":
    """The parent run of the newest search of any study."""
    experiments = [each.experiment_id for each in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.`{Tag.FORMAT}` != ''", max_results=1)
    return runs[0] if runs else None
