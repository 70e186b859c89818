"""Tells an MLflow outage from a refusal, and keeps one from holding anything up for long."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.exceptions import InvalidUrlException, MlflowException
from requests import RequestException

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
