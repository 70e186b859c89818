"""Earlier searches of a study, read from MLflow so that a fresh machine has them too."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from prefect_hpo.study.ledger import Ledger, Trial
from prefect_hpo.tracking.journal import JOURNAL_NAME, Header, read_journal
from prefect_hpo.tracking.store import find_experiment


@dataclass(frozen=True)
class PastSearch:
    run: Run
    header: Header
    ledger: Ledger

    @property
    def winner(self) -> Trial:
        return self.ledger.trials[int(self.run.data.tags["hpo.best_trial"])]


def finished_runs(client: MlflowClient, name: str, kind: str, most: int) -> list[Run]:
    """The parent runs of the study's latest finished searches, newest first."""
    if (experiment := find_experiment(client, name)) is None:
        return []
    where = f"tags.`hpo.kind` = '{kind}' and attributes.status = 'FINISHED'"
    return list(client.search_runs([experiment.experiment_id], where, max_results=most))


def read_search(client: MlflowClient, run: Run) -> PastSearch | None:
    """`None` if the run's journal is gone: history only proposes, so a search can do without."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = client.download_artifacts(run.info.run_id, JOURNAL_NAME, folder)
        except (MlflowException, OSError):
            return None
        header, events = read_journal(Path(path))
    return PastSearch(run, header, header.ledger(events))
