"""The connection to MLflow: the configured server, or else an embedded SQLite store."""

import logging
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.home import file_lock, home
from prefect_hpo.core.process import default_environment, ignoring_warnings, shared
from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking.outages import HTTP_DEFAULTS, Client

RUNS_PER_PAGE = 1000
_QUIET = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def embedded_uri() -> str:
    path = home() / "mlflow.db"
    if not path.exists():
        with file_lock("mlflow-store"):
            if not path.exists():
                _create_store(path)
    return f"sqlite:///{path}"


def _create_store(path: Path) -> None:
    """Run MLflow's migrations in memory, since a store that is killed halfway never opens."""
    from mlflow.db import upgrade

    in_memory, draft = (
        f"file:{uuid.uuid4().hex}?mode=memory&cache=shared",
        path.with_suffix(".draft"),
    )
    draft.unlink(missing_ok=True)
    with (
        closing(sqlite3.connect(in_memory, uri=True)) as new,
        closing(sqlite3.connect(draft)) as file,
    ):
        assert upgrade.callback is not None
        with ignoring_warnings():  # SQLAlchemy warns that it will pool such connections otherwise.
            upgrade.callback(f"sqlite:///{in_memory}&uri=true")
        new.backup(file)
        file.execute("PRAGMA journal_mode=WAL")  # Readers such as the UI then block no writes.
    draft.rename(path)


def is_embedded() -> bool:
    return not mlflow.is_tracking_uri_set()


def connect() -> Client:
    """A client of the configured MLflow, or else of the embedded store."""
    return Client(embedded_uri() if is_embedded() else mlflow.get_tracking_uri())


@contextmanager
@shared
def own_mlflow_settings() -> Iterator[None]:
    """Make MLflow quiet and quick to give up. It takes such settings only for a whole process."""
    loggers = [logging.getLogger(name) for name in ("mlflow", "alembic")]
    levels = {logger: logger.level for logger in loggers}
    with default_environment(HTTP_DEFAULTS | _QUIET):
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)


def public_uri(client: MlflowClient) -> str:
    """The tracking URI without credentials."""
    return re.sub(r"(?<=://)[^/]*@", "", str(client.tracking_uri).partition("?")[0])


def find_experiment(client: MlflowClient, name: str) -> Experiment | None:
    experiment = client.get_experiment_by_name(name)
    if experiment is not None and experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment {name!r} was deleted, and its name stays taken. Choose another "
            f"name, or run: mlflow experiments restore -x {experiment.experiment_id}"
        )
    return experiment


def ensure_experiment(client: MlflowClient, name: str) -> str:
    if (experiment := find_experiment(client, name)) is not None:
        return str(experiment.experiment_id)
    # A database has no artifact store of its own, and MLflow would use the working directory.
    is_database = str(client.tracking_uri).startswith(("sqlite", "postgresql", "mysql", "mssql"))
    location = (home("artifacts") / name).as_uri() if is_database else None
    tags = {Tag.EXPERIMENT_KIND: "custom_model_development"}
    try:
        return client.create_experiment(name, location, tags)
    except MlflowException:
        if (experiment := find_experiment(client, name)) is None:
            raise
        return str(experiment.experiment_id)


def all_runs(client: MlflowClient, experiment_id: str, where: str) -> Iterator[Run]:
    """Every matching run, newest first. One call to `search_runs` gives only a page."""
    token = None
    while True:
        page = client.search_runs(
            [experiment_id], where, max_results=RUNS_PER_PAGE, page_token=token
        )
        yield from page
        if not (token := page.token):
            return


def discard(client: MlflowClient, run: Run) -> None:
    """Removes a run that a lost reply doubled, or that the journal does not bear out."""
    client.set_terminated(run.info.run_id, "KILLED")
    client.delete_run(run.info.run_id)
