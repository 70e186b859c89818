"""A study's parent runs in MLflow: finished searches, unfinished ones, and other attempts."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.tags import Tag
from prefect_hpo.study.schema import Study
from prefect_hpo.tracking import store
from prefect_hpo.tracking.heartbeat import is_beating
from prefect_hpo.tracking.journal import JOURNAL_NAME, Header, read_journal
from prefect_hpo.tracking.trial_runs import as_tags

CUT_SHORT = ("settled", "held")
_IN_FULL = "".join(f" and tags.`{Tag.STOPPED_BY}` != '{each}'" for each in CUT_SHORT)
MOST_PARENTS = 100
HEALTH_KIND = "health"


@dataclass(frozen=True)
class PastSearch:
    run: Run
    header: Header
    ledger: Ledger

    @property
    def winner(self) -> Trial:
        return self.ledger.trials[int(self.run.data.tags[Tag.BEST_TRIAL])]


def finished_runs(
    client: MlflowClient, name: str, kind: str, most: int, also: str = ""
) -> list[Run]:
    """The parent runs of the study's latest finished searches, newest first."""
    if (experiment := store.find_experiment(client, name)) is None:
        return []
    where = f"tags.`{Tag.KIND}` = '{kind}' and attributes.status = 'FINISHED'{also}"
    return list(client.search_runs([experiment.experiment_id], where, max_results=most))


def recent_searches(client: MlflowClient, name: str, kind: str, most: int) -> list[PastSearch]:
    """The latest searches, newest first, always with a full one, which knows the most."""
    runs = finished_runs(client, name, kind, most)
    if runs and all(run.data.tags.get(Tag.STOPPED_BY) in CUT_SHORT for run in runs):
        runs += finished_runs(client, name, kind, 1, _IN_FULL)
    return [search for run in runs if (search := read_search(client, run))]


def read_search(client: MlflowClient, run: Run) -> PastSearch | None:
    """A run's search, or `None` if its journal cannot be read, since history only proposes."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = client.download_artifacts(run.info.run_id, JOURNAL_NAME, folder)
            header, events = read_journal(Path(path))
        except (MlflowException, OSError, SearchError, ValueError):
            return None
    return PastSearch(run, header, header.ledger(events))


def schedule_tag(study: Study) -> dict[str, str]:
    """The tag that lets `status` tell that a run is overdue even if Prefect has stopped."""
    return {Tag.SCHEDULE: study.schedule.model_dump_json()} if study.schedule else {}


def recent_attempts(client: MlflowClient, name: str, most: int) -> list[Run]:
    """A table study's searches and other attempts, newest first. Trials have no kind."""
    if (experiment := store.find_experiment(client, name)) is None:
        return []
    where = " and ".join(
        f"tags.`{Tag.KIND}` != '{each}'" for each in ("function", "outcome", HEALTH_KIND)
    )
    return list(client.search_runs([experiment.experiment_id], where, max_results=most))


def record_attempt(
    client: MlflowClient,
    name: str,
    title: str,
    status: str,
    tags: Mapping[str, object],
    metrics: Mapping[str, float | None] = {},
) -> str:
    """A run without trials. History passes over it, since its kind is not `table`."""
    text = {tag.key: tag.value for tag in as_tags({Tag.KIND: "check", **tags})}
    run = client.create_run(store.ensure_experiment(client, name), tags=text, run_name=title)
    for key, value in metrics.items():
        if value is not None:
            client.log_metric(run.info.run_id, key, value)
    client.set_terminated(run.info.run_id, status)
    return str(run.info.run_id)


def parent_runs(client: MlflowClient, name: str, also: str = "") -> list[Run]:
    """The study's latest searches, newest first."""
    if (experiment := store.find_experiment(client, name)) is None:
        return []
    where = f"tags.`{Tag.HOLDER}` != ''{also}"
    return list(client.search_runs([experiment.experiment_id], where, max_results=MOST_PARENTS))


def has_heartbeat(run: Run) -> bool:
    return run.info.status == "RUNNING" and is_beating(run.data.tags[Tag.ALIVE])


def discard_open_runs(client: MlflowClient, experiment_id: str, search: str, parent: str) -> None:
    where = f"tags.`{Tag.SEARCH}` = '{search}' and attributes.status = 'RUNNING'"
    for run in list(store.all_runs(client, experiment_id, where)):
        if run.info.run_id != parent:
            store.discard(client, run)


def close_dead_run(client: MlflowClient, run: Run) -> None:
    """Mark a search as dead, and remove its half-written trials, which `resume` writes again."""
    run_id, tags = run.info.run_id, run.data.tags
    if "strategy" not in run.data.params:
        store.discard(client, run)  # It is empty, and may be the double of another.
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
    content = store.read_artifact(client, run.info.run_id, JOURNAL_NAME)
    return content if b"\n" in content else None
