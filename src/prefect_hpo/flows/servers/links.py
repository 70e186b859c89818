"""Addresses of the run pages, also for the embedded stores as `prefect-hpo ui` serves them."""

import json
import re
from contextlib import suppress
from pathlib import Path

from prefect_hpo.flows.servers.embedded_server import LOOPBACK
from prefect_hpo.flows.servers.prefect_server import configured_api_url, has_lasting_server
from prefect_hpo.study.home import home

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
    """`tracking_uri` is free of credentials."""
    if tracking_uri.startswith("databricks") or not run_id:
        return None
    base = tracking_uri.rstrip("/")
    if needs_ui_command(tracking_uri):
        base = f"http://{LOOPBACK}:{ui_ports()['mlflow']}"
    return f"{base}/#/experiments/{experiment_id}/runs/{run_id}{VIEW}"


def artifact_url(run: str, name: str) -> str:
    return f"{run.removesuffix(VIEW)}/artifacts/{name}{VIEW}"


def flow_run_url(flow_run_id: str | None) -> str | None:
    from prefect.settings import get_current_settings

    if flow_run_id is None:
        return None
    base = f"http://{LOOPBACK}:{ui_ports()['prefect']}"
    if has_lasting_server() and (api_url := configured_api_url()):
        base = get_current_settings().ui_url or api_url.rstrip("/").removesuffix("/api")
    base = re.sub(r"(?<=://)[^/]*@", "", base).rstrip("/")
    return f"{base}/runs/flow-run/{flow_run_id}?tab=Artifacts"
