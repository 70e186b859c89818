"""What a search needs of Prefect's server: flow runs, secrets, events, and that it answers."""

import re
import time
from contextlib import suppress
from dataclasses import fields
from typing import Any
from uuid import UUID

from httpx import HTTPStatusError
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.settings import temporary_settings
from prefect.states import Completed, Crashed

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.home import LOOPBACK
from prefect_hpo.deployments.servers import prefect_server
from prefect_hpo.engine.search_folder import FlowRun
from prefect_hpo.registry.watching import Health
from prefect_hpo.report.links import ui_ports
from prefect_hpo.report.results import TuneResult

ANSWER_SECONDS = 10
LONGEST_WAIT_SECONDS = 60.0
POLL_SECONDS = 0.1
GRACE_SECONDS = 20.0
RETRY_SECONDS = 1.0
PREFIX = "prefect-hpo.study"
_REPORTED = (
    *("decision", "reason", "version", "champion_version", "metric", "holdout_score"),
    *("champion_score", "rows", "suspect", "run_id", "flow_run_id", "tracking_uri"),
)


def current() -> FlowRun | None:
    """The flow run that this code runs in."""
    context = FlowRunContext.get()
    if context is not None and context.flow_run is not None:
        return FlowRun(str(context.flow_run.id), max(context.flow_run.run_count, 1))
    run_id = flow_run.get_id()  # A task in another process knows only the id.
    return FlowRun(run_id, 1) if run_id else None


def url() -> str | None:
    """The page of the flow run that this code runs in, as `prefect-hpo ui` would serve it."""
    if (run := current()) is None:
        return None
    base = f"http://{LOOPBACK}:{ui_ports()['prefect']}"
    if prefect_server.has_lasting_server() and (api_url := prefect_server.configured_api_url()):
        base = prefect_server.configured_ui_url() or api_url.rstrip("/").removesuffix("/api")
    base = re.sub(r"(?<=://)[^/]*@", "", base).rstrip("/")
    return f"{base}/runs/flow-run/{run.id}?tab=Artifacts"


def close(dead: FlowRun, finished: bool) -> bool:
    """End a flow run whose process died, and say whether that is settled. The caller's stays."""
    if dead.id == flow_run.get_id():
        return False
    with suppress(Exception):
        prefect_server.wait_for_api()
        with get_client({"timeout": ANSWER_SECONDS}, True) as client, suppress(ObjectNotFound):
            run = client.read_flow_run(UUID(dead.id))
            is_open = run.state_type in ("RUNNING", "CANCELLING") or not run.run_count
            # A retry has the same id, and may be alive.
            if is_open and run.run_count <= dead.attempt:
                died: State[None] = Crashed(message="The search's process died.")
                client.set_flow_run_state(run.id, Completed() if finished else died, force=True)
        return True
    return False


def load_secret(name: str) -> str:
    """The value of the Secret block that `${secret:name}` names."""
    prefect_server.wait_for_api()
    try:
        with get_client(sync_client=True) as client:
            # A `Secret` object would parse the text as JSON, and turn the password 1e3 into 1000.0.
            return str(client.read_block_document_by_name(name, "secret").data["value"])
    except ObjectNotFound:
        raise InputError(
            f"There is no Secret block named {name!r}. Create it under Blocks in Prefect's pages "
            "(`prefect-hpo ui`), or use an environment variable, as ${NAME}."
        ) from None


def wait_until_recorded(last: State[Any]) -> None:
    """Wait for a server that stops with this process, or it would lose task runs.

    Events are recorded in order, so the flow's `last` task stands for all.
    """
    # With no address, the caller's own flow runs on Prefect's temporary server.
    if prefect_server.configured_api_url() and prefect_server.has_lasting_server():
        return
    task_run_id = last.state_details.task_run_id
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    # The search is safe in MLflow by now, so a server that has gone away is no reason to fail.
    with suppress(Exception), get_client(sync_client=True) as client:
        while task_run_id and time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                if (state := client.read_task_run(task_run_id).state) and state.is_final():
                    return
            time.sleep(POLL_SECONDS)


def prefect_answers(*, patient: bool) -> bool:
    """Whether the server is up. Prefect's own retries take one to six minutes to find out."""
    deadline = time.monotonic() + patient * GRACE_SECONDS
    waits = {"timeout": GRACE_SECONDS / 2}
    with temporary_settings({"client.max_retries": 0}), get_client(waits, True) as client:
        while (error := client.api_healthcheck()) is not None:
            if isinstance(error, HTTPStatusError) and error.response.status_code < 500:
                break
            if time.monotonic() >= deadline or prefect_server.embedded_server_died():
                return False
            time.sleep(RETRY_SECONDS)
    return True


def announce(result: TuneResult) -> None:
    """Emit `promoted`, `rejected`, `held` or `skipped`; `finished` if nothing is registered."""
    ending = "promoted" if result.promoted else result.decision or "finished"
    payload = {key: getattr(result, key) for key in _REPORTED}
    _emit(ending, result.name, payload, has_searched=result.stopped_by != "skipped")


def announce_health(name: str, health: Health, restored: int | None) -> None:
    """Emit `degraded`."""
    payload = {each.name: getattr(health, each.name) for each in fields(Health)}
    payload |= {"restored_version": restored, "flow_run_id": flow_run.get_id()}
    _emit("degraded", name, payload, has_searched=False)


def announce_failure(name: str, reason: str, *, has_searched: bool) -> None:
    """Emit `failed`."""
    payload = {"reason": reason, "flow_run_id": flow_run.get_id()}
    _emit("failed", name, payload, has_searched=has_searched)


def _emit(ending: str, name: str, payload: dict[str, Any], *, has_searched: bool) -> None:
    # A server that is starting for this command alone has no automations to wait for.
    if has_searched or flow_run.get_id() or prefect_server.has_lasting_server():
        prefect_server.wait_for_api()
        resource = {"prefect.resource.id": f"{PREFIX}.{name}", "prefect.resource.name": name}
        emit_event(f"{PREFIX}.{ending}", resource, payload={"name": name, **payload})
