"""The parent runs of searches: who holds one, whether it lives, and its copy of the journal."""

import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking.heartbeat import is_beating
from prefect_hpo.tracking.journal import JOURNAL_NAME
from prefect_hpo.tracking.store import all_runs, find_experiment

MOST_PARENTS = 100


def parent_runs(client: MlflowClient, name: str, also: str = "") -> list[Run]:
    """The study's latest searches, newest first."""
    if (experiment := find_experiment(client, name)) is None:
        return []
    where = f"tags.`{Tag.HOLDER}` != ''{also}"
    return list(client.search_runs([experiment.experiment_id], where, max_results=MOST_PARENTS))


def has_heartbeat(run: Run) -> bool:
    return run.info.status == "RUNNING" and is_beating(run.data.tags[Tag.ALIVE])


def discard(client: MlflowClient, run: Run) -> None:
    """Removes a run that a lost reply doubled, or that the journal does not bear out."""
    client.set_terminated(run.info.run_id, "KILLED")
    client.delete_run(run.info.run_id)


def discard_open_runs(client: MlflowClient, experiment_id: str, search: str, parent: str) -> None:
    where = f"tags.`{Tag.SEARCH}` = '{search}' and attributes.status = 'RUNNING'"
    for run in list(all_runs(client, experiment_id, where)):
        if run.info.run_id != parent:
            discard(client, run)


def close_dead_run(client: MlflowClient, run: Run) -> None:
    """Mark a search as dead, and remove its half-written trials, which `resume` writes again."""
    run_id, tags = run.info.run_id, run.data.tags
    if "strategy" not in run.data.params:
        discard(client, run)  # Nothing was written to it, and it may be the double of another.
        return
    discard_open_runs(client, run.info.experiment_id, tags[Tag.SEARCH], run_id)
    client.set_tag(run_id, Tag.DIED, "true")
    client.set_terminated(run_id, "KILLED", int(float(tags[Tag.ALIVE]) * 1000))


def upload_journal(client: MlflowClient, run_id: str, journal: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The journal may grow during the upload, and a copy does not.
        client.log_artifact(run_id, shutil.copyfile(journal, str(Path(folder, JOURNAL_NAME))))


def download_journal(client: MlflowClient, run: Run) -> bytes | None:
    """MLflow's copy of a journal, or `None` if the search died before the first."""
    if all(each.path != JOURNAL_NAME for each in client.list_artifacts(run.info.run_id)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        content = Path(
            client.download_artifacts(run.info.run_id, JOURNAL_NAME, folder)
        ).read_bytes()
    return content if b"\n" in content else None
