"""Closes the runs that a killed search left open, in MLflow and in Prefect."""

from contextlib import suppress
from uuid import UUID

from mlflow import MlflowClient
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Completed, Crashed

from prefect_hpo.flows.recovery.search_folder import SearchFolder, dead_folders
from prefect_hpo.tracking import parents

ANSWER_SECONDS = 10


def close_dead_runs(client: MlflowClient, name: str, *, in_prefect: bool) -> None:
    """This machine's searches are dead without their lock, and others' without a heartbeat."""
    for run in parents.parent_runs(client, name, " and attributes.status = 'RUNNING'"):
        tags = run.data.tags
        folder = SearchFolder(name, tags[parents.SEARCH_TAG])
        is_ours = folder.record.holder == tags[parents.HOLDER_TAG]
        if folder.is_alive or (not is_ours and parents.has_heartbeat(run)):
            continue
        parents.close_dead_run(client, run)
        if in_prefect and not is_ours:
            close_flow_run_of(tags)


def close_flow_run_of(tags: dict[str, str]) -> None:
    if "hpo.flow_run_id" in tags:
        _close_flow_run(tags["hpo.flow_run_id"], int(tags[parents.ATTEMPT_TAG]), finished=False)


def close_dead_flow_runs(name: str) -> None:
    for folder in dead_folders(name):
        close_flow_runs_in(folder)
        if not (folder.is_resumable or folder.study.exists()):
            folder.clear()


def close_flow_runs_in(folder: SearchFolder) -> None:
    """Call while holding the folder. The flow run that is calling stays open."""
    record = folder.record
    if record.flow_runs:
        runs = record.flow_runs.items()
        folder.note(
            flow_runs={k: n for k, n in runs if not _close_flow_run(k, n, finished=record.finished)}
        )


def _close_flow_run(run_id: str, attempt: int, *, finished: bool) -> bool:
    if run_id == flow_run.get_id():
        return False
    with suppress(Exception), get_client({"timeout": ANSWER_SECONDS}, sync_client=True) as client:
        with suppress(ObjectNotFound):
            run = client.read_flow_run(UUID(run_id))
            is_open = run.state_type in ("RUNNING", "CANCELLING") or not run.run_count
            # A retry has the same id, and may be alive.
            if is_open and run.run_count <= attempt:
                died: State[None] = Crashed(message="The search's process died.")
                client.set_flow_run_state(run.id, Completed() if finished else died, force=True)
        return True
    return False
