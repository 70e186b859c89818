"""What the engine needs of Prefect's flow runs and blocks."""

import re
from contextlib import suppress
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Completed, Crashed

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.home import LOOPBACK
from prefect_hpo.deployments.servers.prefect_server import (
    configured_api_url,
    configured_ui_url,
    has_lasting_server,
    wait_for_api,
)
from prefect_hpo.engine.search_folder import FlowRun
from prefect_hpo.report.links import ui_ports

ANSWER_SECONDS = 10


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
    if has_lasting_server() and (api_url := configured_api_url()):
        base = configured_ui_url() or api_url.rstrip("/").removesuffix("/api")
    base = re.sub(r"(?<=://)[^/]*@", "", base).rstrip("/")
    return f"{base}/runs/flow-run/{run.id}?tab=Artifacts"


def close(dead: FlowRun, finished: bool) -> bool:
    """End a flow run whose process died, and say whether that is settled. The caller's stays."""
    if dead.id == flow_run.get_id():
        return False
    with suppress(Exception):
        wait_for_api()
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
    wait_for_api()
    try:
        with get_client(sync_client=True) as client:
            # A `Secret` object would parse the text as JSON, and turn the password 1e3 into 1000.0.
            return str(client.read_block_document_by_name(name, "secret").data["value"])
    except ObjectNotFound:
        raise InputError(
            f"There is no Secret block named {name!r}. Create it under Blocks in Prefect's pages "
            "(`prefect-hpo ui`), or use an environment variable, as ${NAME}."
        ) from None
