"""Closes the runs that a killed search left open, in MLflow and in the orchestrator."""

from collections.abc import Callable, Mapping

from mlflow import MlflowClient

from prefect_hpo.core.tags import Tag
from prefect_hpo.engine.search_folder import FlowRun, SearchFolder, dead_folders
from prefect_hpo.tracking import history

CloseFlowRun = Callable[[FlowRun, bool], bool]


def close_dead_runs(client: MlflowClient, name: str, close: CloseFlowRun | None) -> None:
    """Close the study's searches that lack their lock here, or their heartbeat elsewhere."""
    for run in history.parent_runs(client, name, " and attributes.status = 'RUNNING'"):
        tags = run.data.tags
        folder = SearchFolder(name, tags[Tag.SEARCH])
        is_ours = folder.record.holder == tags[Tag.HOLDER]
        if folder.is_alive or (not is_ours and history.has_heartbeat(run)):
            continue
        history.close_dead_run(client, run)
        if close and not is_ours:
            close_flow_run_of(tags, close)


def close_flow_run_of(tags: Mapping[str, str], close: CloseFlowRun) -> None:
    """Close the flow run that a search's tags name."""
    if Tag.FLOW_RUN in tags:
        close(FlowRun(tags[Tag.FLOW_RUN], int(tags[Tag.FLOW_RUN_COUNT])), False)


def close_dead_flow_runs(name: str, close: CloseFlowRun) -> None:
    """Close the flow runs of this machine's dead searches, and clear what nothing can resume."""
    for folder in dead_folders(name):
        close_flow_runs_in(folder, close)
        if not (folder.is_resumable or folder.study.exists()):
            folder.clear()


def close_flow_runs_in(folder: SearchFolder, close: CloseFlowRun) -> None:
    """Close the flow runs that a folder notes. The caller must hold it."""
    record = folder.record
    if record.flow_runs:
        runs = (FlowRun(*each) for each in record.flow_runs.items())
        folder.note(flow_runs=dict(run for run in runs if not close(run, record.finished)))
