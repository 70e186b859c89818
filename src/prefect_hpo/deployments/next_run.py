"""Asks Prefect when a study runs next, without ever starting a server."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from prefect_hpo.core.home import LOOPBACK, home, is_held
from prefect_hpo.deployments.schedules import FLOW_NAME
from prefect_hpo.deployments.servers.leases import ADDRESS_FILE, gate
from prefect_hpo.deployments.servers.prefect_server import configured_api_url
from prefect_hpo.study.sources import describe

ANSWER_SECONDS = 10
LATE = timedelta(minutes=2)


class NextRun(NamedTuple):
    at: datetime | None
    note: str | None
    is_deployed: bool = False


def next_scheduled_run(name: str) -> NextRun:
    local = None if (configured := configured_api_url()) else _running_local_api()
    if (url := configured or local) is None:
        return NextRun(None, "No Prefect server is configured or running.")
    try:
        return _ask(name, local)
    except Exception as error:
        return NextRun(None, f"Prefect at {describe(url)} did not answer ({type(error).__name__}).")


def _running_local_api() -> str | None:
    with gate(folder := home("servers", "full")):
        if not (any(map(is_held, folder.glob("*.lease"))) and (folder / ADDRESS_FILE).exists()):
            return None
        return f"http://{LOOPBACK}:{json.loads((folder / ADDRESS_FILE).read_bytes())[0]}/api"


def _ask(name: str, local: str | None) -> NextRun:
    from prefect.client.orchestration import SyncPrefectClient, get_client
    from prefect.client.schemas import filters
    from prefect.client.schemas.sorting import FlowRunSort
    from prefect.exceptions import ObjectNotFound

    settings = {"timeout": ANSWER_SECONDS}
    # A proxy for the outside world cannot reach this machine's loopback.
    with (
        SyncPrefectClient(local, httpx_settings={**settings, "trust_env": False})
        if local
        else get_client(settings, sync_client=True)
    ) as client:
        try:
            deployment = client.read_deployment_by_name(f"{FLOW_NAME}/{name}")
        except ObjectNotFound:
            return NextRun(None, "It is neither served nor deployed.")
        where = {
            "deployment_id": {"any_": [deployment.id]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
        }
        runs = client.read_flow_runs(
            flow_run_filter=filters.FlowRunFilter.model_validate(where),
            sort=FlowRunSort.NEXT_SCHEDULED_START_TIME_ASC,
            limit=1,
        )
    if deployment.paused:
        return NextRun(None, "Its deployment is paused, as when `serve` has stopped.", True)
    if not runs or (at := runs[0].next_scheduled_start_time) is None:
        is_new = any(schedule.active for schedule in deployment.schedules)
        return NextRun(
            None, "Prefect has yet to plan it." if is_new else "It has no schedule.", True
        )
    note = "It is late: no worker has taken it." if at < datetime.now(UTC) - LATE else None
    return NextRun(datetime.fromtimestamp(at.timestamp(), UTC), note, True)
