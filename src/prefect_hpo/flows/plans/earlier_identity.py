"""The columns that identify a study's rows, which no outage may change for good."""

from contextlib import suppress

from mlflow import MlflowClient

from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.home import home
from prefect_hpo.tracking.history import PastSearch, finished_runs, read_search
from prefect_hpo.tracking.journal import JOURNAL_NAME, Header, read_header
from prefect_hpo.tracking.outages import unless_down

UNREAD_NOTE = (
    "Earlier searches could not be read from MLflow, so this one may lack its warm start and have "
    "another holdout. The gate still compares only on rows that neither model trained on."
)


def earlier_identity(
    client: MlflowClient, name: str, history: list[PastSearch]
) -> tuple[list[str], bool]:
    """The columns, and whether they are sure. Later searches pass over those that were not."""
    headers = [search.header for search in history]

    def last_sure() -> list[Header] | None:
        runs = finished_runs(client, name, "table", 1, " and tags.`hpo.identity` = 'sure'")
        searches = [read_search(client, run) for run in runs]
        return None if None in searches else [search.header for search in searches if search]

    sure: list[Header] | None = [each for each in headers if each.identity_is_sure]
    if not sure:
        sure = unless_down(client, last_sure, None)
    ranked = [*(_local_headers(name) if sure is None else sure), *headers]
    columns = next((each.data.identity_columns for each in ranked if each.data), [])
    return columns, sure is not None


def _local_headers(name: str) -> list[Header]:
    """Of the searches that ran on this machine, the sure ones first and then the newest."""
    headers = []
    for path in (home("searches") / name).glob(f"*/{JOURNAL_NAME}"):
        with suppress(OSError, SearchError), path.open("rb") as journal:
            headers.append(read_header(journal.readline()))
    return sorted(headers, key=lambda each: (not each.identity_is_sure, -each.started))
