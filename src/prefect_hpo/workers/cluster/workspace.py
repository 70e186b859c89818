"""A search's workspace inside a Dask worker: its files, and killable processes that fit.

A thread cannot be killed, so a Dask task only waits for such a process. Everything here ends when
Dask forgets the task that asked for it, as it does when the coordinator is gone.
"""

import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dask.typing import Key
from distributed import Worker, get_worker

from prefect_hpo.workers.cluster.dask_private import is_wanted, memory_limit
from prefect_hpo.workers.local_pool import WORKERS_SHARE, LocalPool
from prefect_hpo.workers.worker import CODE, CODE_ARCHIVE, run_pickled

LEASE_CHECK_SECONDS = 0.25


class Closed:
    """The answer of a workspace that has closed. The caller turns to another worker."""


@dataclass(frozen=True)
class Crashed:
    cause: str


@dataclass
class _Workspace:
    folder: Path
    pool: LocalPool | None = None


_workspaces: dict[str, _Workspace] = {}
_began: dict[Key, float] = {}
_changing = threading.Lock()
_IS_DAEMON = multiprocessing.current_process().daemon


def create() -> str:
    """Open a workspace and give its name. It lasts while the coordinator holds this future."""
    worker = get_worker()
    folder = Path(tempfile.mkdtemp(prefix="prefect-hpo-", dir=worker.local_directory))
    lease = worker.get_current_task()
    with _changing:
        _workspaces[folder.name] = _Workspace(folder)
        # Dask's nanny makes its worker a daemon, which Python forbids to start processes.
        multiprocessing.current_process().daemon = False
    threading.Thread(target=_close_after, args=(folder.name, worker, lease), daemon=True).start()
    return folder.name


def _close_after(name: str, worker: Worker, lease: Key) -> None:
    while is_wanted(worker, lease):
        time.sleep(LEASE_CHECK_SECONDS)
    with _changing:
        workspace = _workspaces.pop(name)
        if workspace.pool is not None:
            workspace.pool.close()
        shutil.rmtree(workspace.folder, ignore_errors=True)
        multiprocessing.current_process().daemon = _IS_DAEMON and not _workspaces


def unless_closed(function: Callable[..., object], name: str, *arguments: object) -> object:
    """Call one of the functions below. If the workspace closes, its answer or error is void."""
    try:
        answer = function(name, *arguments)
    except Exception:
        if name in _workspaces:
            raise
        return Closed()
    return answer if name in _workspaces else Closed()


def append(name: str, file: str, content: bytes) -> None:
    with _changing, (_workspaces[name].folder / file).open("ab") as stream:
        stream.write(content)


def start(name: str, slots: int, memory: int | None) -> None:
    """Start the processes, and wait until each has loaded the work."""
    limit = memory_limit(get_worker())
    if memory is None and limit:
        memory = int(WORKERS_SHARE * limit / slots)
    # A Dask thread stands for one core, and the machine may hold other Dask workers.
    given = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(given) if given.isdigit() else 1
    with _changing:
        folder = _workspaces[name].folder
        shutil.unpack_archive(folder / CODE_ARCHIVE, folder / CODE)
        pool = LocalPool(folder, slots, quiet=False, memory=memory, threads=threads)
        _workspaces[name].pool = pool
    pool.wait_until_ready()


def run(name: str, request: bytes) -> bytes | Crashed | Closed:
    """Pass a pickled call on to a fitting process, which alone has the user's modules."""
    pool, worker = _workspaces[name].pool, get_worker()
    assert pool is not None
    key = worker.get_current_task()

    def interruption(seconds: float) -> bytes | Crashed | Closed | None:
        _began[key] = time.monotonic() - seconds
        return None if is_wanted(worker, key) else Closed()

    try:
        return pool.run(run_pickled, (request,), interruption, Crashed)
    finally:
        _began.pop(key, None)


def seconds_run(key: Key) -> float:
    """How long a task has run, without its wait for a thread or for its process to start."""
    now = time.monotonic()
    return now - _began.get(key, now)
