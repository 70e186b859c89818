"""A search's folder in the home: what `resume` reads, and a lock that shows the search lives."""

import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from prefect_hpo.flows.servers.leases import is_held
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.home import home
from prefect_hpo.training.snapshot import write_whole
from prefect_hpo.training.worker import LOG, SNAPSHOT

RECORD = "unfinished.json"
PROBE_SECONDS = 2.0


class Record(BaseModel):
    """Exists while anything about the search is unsettled.

    `holder` names this copy of the search, and `taken_from` the copy that MLflow still names.
    `flow_runs` may still be open in Prefect; each has the number of its attempt.
    """

    holder: str = Field(default_factory=lambda: uuid.uuid4().hex)
    taken_from: str | None = None
    began: float = Field(default_factory=time.time)
    run_id: str | None = None
    tracking_uri: str | None = None
    flow_runs: dict[str, int] = {}
    finished: bool = False


class SearchFolder:
    def __init__(self, name: str, search_id: str) -> None:
        self.name, self.search_id = name, search_id
        self.path = home("searches") / name / search_id
        self.journal = self.path / "journal.jsonl"
        self.snapshot = self.path / SNAPSHOT
        self.study = self.path / "study.pickle"
        self.model = self.path / "model"
        # Outside the folder, so that the folder is never there without it.
        self._lock = home("locks") / f"search-{search_id}.lock"
        self._noting = threading.Lock()

    @property
    def is_alive(self) -> bool:
        return self._lock.exists() and is_held(self._lock)

    @property
    def is_resumable(self) -> bool:
        return self.snapshot.exists() and self.journal.exists()

    @property
    def record(self) -> Record:
        with suppress(FileNotFoundError, ValueError):
            return Record.model_validate_json((self.path / RECORD).read_bytes())
        return Record()

    def note(self, **changes: Any) -> None:
        with self._noting:
            self.path.mkdir(parents=True, exist_ok=True)
            record = self.record.model_copy(update=changes)
            write_whole(self.path / RECORD, record.model_dump_json().encode())

    @contextmanager
    def held(self, wait: float = PROBE_SECONDS) -> Iterator[None]:
        """The wait is for another process that only looks whether the search lives."""
        lock = FileLock(self._lock, thread_local=False)
        try:
            lock.acquire(wait)
        except Timeout:
            raise InputError(
                f"This search of {self.name!r} is still running. Let it finish, or stop it first."
            ) from None
        try:
            yield
        finally:
            if not (self.path / RECORD).exists():
                self._lock.unlink(missing_ok=True)
            lock.release()

    def clear(self) -> None:
        """Remove all that `resume` needs. The journal and the workers' log stay, if it began."""
        self.snapshot.unlink(missing_ok=True)
        self.study.unlink(missing_ok=True)
        if not self.journal.exists():
            shutil.rmtree(self.path, ignore_errors=True)
            return
        for path in self.path.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name not in (self.journal.name, LOG, RECORD):
                path.unlink()
        if not self.record.flow_runs:
            (self.path / RECORD).unlink(missing_ok=True)

    def remove(self, pattern: str) -> None:
        for path in self.path.glob(pattern):
            path.unlink(missing_ok=True)


def unsettled_folders(name: str) -> list[SearchFolder]:
    """Newest first."""
    records = (home("searches") / name).glob(f"*/{RECORD}")
    folders = [SearchFolder(name, path.parent.name) for path in records]
    return sorted(folders, key=lambda folder: -folder.record.began)


def dead_folders(name: str) -> Iterator[SearchFolder]:
    """Each is held while the caller has it."""
    for folder in unsettled_folders(name):
        with suppress(InputError), folder.held(wait=0):
            if (folder.path / RECORD).exists():
                yield folder


def clear_older(name: str, finished_began: float) -> None:
    """A search that has finished leaves no reason to resume those before it."""
    for folder in dead_folders(name):
        if folder.record.began <= finished_began:
            folder.clear()
