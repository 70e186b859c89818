"""What runs inside a Dask worker: one search's files, and killable processes that fit.

A thread cannot be killed, so a Dask task only waits for such a process. Everything here ends when
Dask forgets the task that asked for it, as it does when the coordinator is gone.
"""

import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from dask.typing import Key
from distributed import Worker, get_worker
from distributed.core import Status

from prefect_hpo.core.process import package_versions
from prefect_hpo.workers.local_pool import LocalPool
from prefect_hpo.workers.memory import WORKERS_SHARE
from prefect_hpo.workers.worker import CODE, CODE_ARCHIVE, run_sealed

LEASE_CHECK_SECONDS = 0.25
# Their objects travel in pickles, and their versions change scores.
_PACKAGES = (
    *("scikit-learn", "numpy", "pandas", "scipy", "pyarrow", "cloudpickle"),
    *("lightgbm", "xgboost", "xgboost-cpu", "jax", "optax"),
)


class Gone:
    """The answer of a site that has closed. The caller turns to another worker."""


@dataclass(frozen=True)
class Crashed:
    cause: str


Reply = bytes | Crashed | Gone


class _Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pool: LocalPool | None = None


_sites: dict[str, _Site] = {}
_began: dict[Key, float] = {}
_changing = threading.Lock()
_IS_DAEMON = multiprocessing.current_process().daemon


def versions() -> dict[str, str]:
    return package_versions(_PACKAGES)


def open_site() -> str:
    """Gives the site's name. It lasts for as long as the coordinator holds this task's future."""
    worker = get_worker()
    site = _Site(Path(tempfile.mkdtemp(prefix="prefect-hpo-", dir=worker.local_directory)))
    lease = worker.get_current_task()
    with _changing:
        _sites[site.folder.name] = site
        # Dask's nanny makes its worker a daemon, which Python forbids to start processes.
        multiprocessing.current_process().daemon = False
    threading.Thread(target=_keep, args=(site, worker, lease), daemon=True).start()
    return site.folder.name


def _is_wanted(worker: Worker, key: Key) -> bool:
    state = getattr(worker.state.tasks.get(key), "state", None)
    is_up = worker.status not in (Status.closing, Status.closed, Status.failed)
    return is_up and state in ("executing", "memory")


def _keep(site: _Site, worker: Worker, lease: Key) -> None:
    while _is_wanted(worker, lease):
        time.sleep(LEASE_CHECK_SECONDS)
    with _changing:
        del _sites[site.folder.name]
        if site.pool is not None:
            site.pool.close()
        shutil.rmtree(site.folder, ignore_errors=True)
        multiprocessing.current_process().daemon = _IS_DAEMON and not _sites


def append(name: str, file: str, content: bytes) -> Gone | None:
    with _changing:
        if name not in _sites:
            return Gone()
        with (_sites[name].folder / file).open("ab") as stream:
            stream.write(content)
    return None


def start(name: str, slots: int, memory: int | None) -> Gone | None:
    """Returns once every process has loaded the work."""
    worker = get_worker()
    if memory is None and (limit := worker.memory_manager.memory_limit):
        memory = int(WORKERS_SHARE * limit / slots)
    # A Dask thread stands for one core, and the machine may hold other Dask workers.
    threads = int(given) if (given := os.environ.get("OMP_NUM_THREADS", "")).isdigit() else 1
    with _changing:
        if (site := _sites.get(name)) is None:
            return Gone()
        shutil.unpack_archive(site.folder / CODE_ARCHIVE, site.folder / CODE)
        site.pool = LocalPool(site.folder, slots, quiet=False, memory=memory, threads=threads)
    try:
        site.pool.wait_until_ready()
    except Exception:
        if name in _sites:
            raise
        return Gone()
    return None


def run(name: str, sealed: bytes) -> Reply:
    """Only the fitting process opens what is sealed, since only it has the user's modules."""
    if (site := _sites.get(name)) is None or site.pool is None:
        return Gone()
    worker = get_worker()
    key = worker.get_current_task()

    def interruption(seconds: float) -> Reply | None:
        _began[key] = time.monotonic() - seconds
        return None if _is_wanted(worker, key) else Gone()

    try:
        answer: Reply = site.pool.run(run_sealed, (sealed,), interruption, Crashed)
    except Exception:
        if name in _sites:
            raise
        return Gone()
    finally:
        _began.pop(key, None)
    return answer if name in _sites else Gone()


def seconds_run(key: str) -> float:
    """Leaves out the time that the task waited for a thread, or for its process to start."""
    now = time.monotonic()
    return now - _began.get(key, now)
