"""The connection to MLflow, configured or embedded, and how it bears an outage."""

import logging
import math
import os
import re
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import InvalidUrlException, MlflowException
from requests import RequestException

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.home import file_lock, home
from prefect_hpo.core.process import at_level, default_environment, ignoring_warnings, shared
from prefect_hpo.core.tags import Tag

RUNS_PER_PAGE = 1000
_QUIET = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
# With MLflow's own values, one call waits 4 minutes for a dead server and 20 for a hung one.
HTTP_DEFAULTS = {TIMEOUT: "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
GRACE_SECONDS = 20.0
RETRY_SECONDS = 1.0
REMEMBERED_SECONDS = 30.0
SLOWEST_UPLOAD_RATE = 2_000_000
Answer = TypeVar("Answer")


class Client(MlflowClient):
    """An MLflow client that remembers an outage, so that one failure spares the next its wait."""

    _failed_at = -math.inf

    def note_state(self, *, is_up: bool) -> None:
        self._failed_at = -math.inf if is_up else time.monotonic()

    @property
    def seems_down(self) -> bool:
        return time.monotonic() - self._failed_at < REMEMBERED_SECONDS


@contextmanager
def time_to_upload(folder: Path) -> Iterator[None]:
    """Lengthen our own timeout, since a server answers only once it has stored a file."""
    extra = sum(each.stat().st_size for each in folder.rglob("*")) // SLOWEST_UPLOAD_RATE
    before = HTTP_DEFAULTS[TIMEOUT]
    if not extra or os.environ.get(TIMEOUT) != before:
        yield
        return
    os.environ[TIMEOUT] = str(int(before) + extra)
    try:
        yield
    finally:
        os.environ[TIMEOUT] = before


def is_outage(error: BaseException) -> bool:
    """Whether waiting may help, which it does not with a wrong password."""
    if isinstance(error, RequestException):
        return error.response is None or error.response.status_code >= 500
    if not isinstance(error, MlflowException) or isinstance(error, InvalidUrlException):
        return False
    status: int = error.get_http_status_code()
    return status >= 500 or status == 429


def unless_down(client: Client, call: Callable[[], Answer], otherwise: Answer) -> Answer:
    """The call's answer, or `otherwise` in an outage. For what a search can do without."""
    if not client.seems_down:
        try:
            return call()
        except Exception as error:
            if not is_outage(error):
                raise
            client.note_state(is_up=False)
    return otherwise


def patiently(call: Callable[[], Answer], progress: Callable[[], int]) -> Answer:
    """Repeats a call that is safe to repeat, until an outage has lasted without `progress`."""
    since, reached = time.monotonic(), None
    while True:
        try:
            return call()
        except Exception as error:
            if reached != progress():
                since, reached = time.monotonic(), progress()
            if not is_outage(error) or time.monotonic() - since >= GRACE_SECONDS:
                raise
        time.sleep(RETRY_SECONDS)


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

    in_memory = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    new, file = sqlite3.connect(in_memory, uri=True), sqlite3.connect(draft)
    with closing(new), closing(file):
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
    with default_environment(HTTP_DEFAULTS | _QUIET), at_level(logging.ERROR, loggers):
        yield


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


def read_artifact(client: MlflowClient, run_id: str, name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return Path(client.download_artifacts(run_id, name, folder)).read_bytes()
