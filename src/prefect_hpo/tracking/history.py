"""Earlier searches of a study, read from MLflow so that a fresh machine has them too."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.ledger import Ledger, Trial
from prefect_hpo.tracking.journal import JOURNAL_NAME, Header, read_journal
from prefect_hpo.tracking.store import find_experiment

_IN_FULL = " and tags.`hpo.stopped_by` != 'settled'"


@dataclass(frozen=True)
class PastSearch:
    run: Run
    header: Header
    ledger: Ledger

    @property
    def winner(self) -> Trial:
        return self.ledger.trials[int(self.run.data.tags["hpo.best_trial"])]


def finished_runs(
    client: MlflowClient, name: str, kind: str, most: int, also: str = ""
) -> list[Run]:
    """The parent runs of the study's latest finished searches, newest first."""
    if (experiment := find_experiment(client, name)) is None:
        return []
    where = f"tags.`hpo.kind` = '{kind}' and attributes.status = 'FINISHED'{also}"
    return list(client.search_runs([experiment.experiment_id], where, max_results=most))


def recent_searches(client: MlflowClient, name: str, kind: str, most: int) -> list[PastSearch]:
    """Newest first. Short retunes never crowd out the last full search, which knows the most."""
    runs = finished_runs(client, name, kind, most)
    if runs and all(run.data.tags.get("hpo.stopped_by") == "settled" for run in runs):
        runs += finished_runs(client, name, kind, 1, _IN_FULL)
    return [search for run in runs if (search := read_search(client, run))]


def read_search(client: MlflowClient, run: Run) -> PastSearch | None:
    """`None` if the journal cannot be read: history only proposes, so a search can do without."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = client.download_artifacts(run.info.run_id, JOURNAL_NAME, folder)
            header, events = read_journal(Path(path))
        except (MlflowException, OSError, SearchError, ValueError):
            return None
    return PastSearch(run, header, header.ledger(events))
