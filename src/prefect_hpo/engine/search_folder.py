"""A search's folder in the home: what `resume` reads, and a lock that shows the search lives."""

import errno
import shlex
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.home import home, is_held, write_whole
from prefect_hpo.workers.worker import LOG

RECORD = "unfinished.json"
# The first release pickled its own classes. Such a search goes on from its study and its journal.
UNREADABLE_SNAPSHOT = "snapshot.pickle"
PROBE_SECONDS = 2.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FlowRun(NamedTuple):
    """A flow run's id, which its retries share, and the number of its attempt."""

    id: str
    attempt: int


class Record(BaseModel):
    """What is unsettled about a search. The file goes once nothing is.

    `holder` names this copy of the search, and `taken_from` the copy that MLflow still names.
    `flow_runs` may still be open in Prefect; each has the number of its attempt. `build` is a
    digest of the code that wrote the checkpoints.
    """

    format: int = 1
    holder: str = Field(default_factory=lambda: uuid.uuid4().hex)
    taken_from: str | None = None
    began: float = Field(default_factory=time.time)
    run_id: str | None = None
    tracking_uri: str | None = None
    flow_runs: dict[str, int] = {}
    finished: bool = False
    build: str | None = None


class SearchFolder:
    """One search's files. Until its search begins, a run has a folder with only its `study`."""

    def __init__(self, name: str, search_id: str) -> None:
        self.name, self.search_id = name, search_id
        self.path = home("searches") / name / search_id
        self.journal = self.path / "journal.jsonl"
        self.snapshot = self.path / "snapshot.json"
        self.study = self.path / "study.json"
        self.model = self.path / "model"
        # Outside the folder, so that the folder is never there without it.
        self._lock = home("locks") / f"search-{search_id}.lock"
        self._noting = threading.Lock()

    @property
    def is_alive(self) -> bool:
        return self._lock.exists() and is_held(self._lock)

    @property
    def is_resumable(self) -> bool:
        has_snapshot = self.snapshot.exists() or (self.path / UNREADABLE_SNAPSHOT).exists()
        return has_snapshot and self.journal.exists()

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
        """Hold the search's lock. The wait is for a process that only looks whether it lives."""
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
        for name in (UNREADABLE_SNAPSHOT, self.snapshot.name, self.study.name):
            self.remove(name)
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


def resume_command(name: str) -> str:
    return f"prefect-hpo resume {shlex.quote(name)}"


def unsettled_folders(name: str) -> list[SearchFolder]:
    """The study's folders that have a record, newest first."""
    records = (home("searches") / name).glob(f"*/{RECORD}")
    folders = [SearchFolder(name, path.parent.name) for path in records]
    return sorted(folders, key=lambda folder: -folder.record.began)


def dead_folders(name: str) -> Iterator[SearchFolder]:
    """The unsettled folders that no process holds. Each is held while the caller has it."""
    for folder in unsettled_folders(name):
        with suppress(InputError), folder.held(wait=0):
            if (folder.path / RECORD).exists():
                yield folder


def clear_older(name: str, finished_began: float) -> None:
    """Clear the searches that began before one that has finished."""
    for folder in dead_folders(name):
        if folder.record.began <= finished_began:
            folder.clear()


@contextmanager
def wording_a_full_disk(folder: SearchFolder) -> Iterator[None]:
    """Turn a full disk's error into one that says what to do."""
    try:
        yield
    except Exception as error:
        # SQLite's error reaches us inside one of MLflow's.
        if getattr(error, "errno", None) not in _NO_ROOM and "or disk is full" not in str(error):
            raise
        place = getattr(error, "filename", None) or folder.path
        then = f"run: {resume_command(folder.name)}" if folder.is_resumable else "start again."
        raise SearchError(
            f"The disk is full, or a quota is reached, at {place}. Free some space, then {then}"
        ) from None
