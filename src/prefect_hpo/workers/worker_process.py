"""One worker process, from the side of the process that starts and kills it."""

import os
import signal
import subprocess
import threading
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from pathlib import Path

import loky
import psutil

from prefect_hpo.workers import worker

_KEEPER = ("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0")
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


def _thread_settings(threads: int) -> dict[str, str]:
    given = {name: os.environ.get(name, "") for name in _THREAD_LIMITS}
    limits = {n: str(min(int(v), threads) if v.isdigit() else threads) for n, v in given.items()}
    # OpenMP's idle threads spin for long by default. On a busy machine they spin while the thread
    # that they wait for has no core, and a fit takes tens of times as long.
    spins = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
    return limits | {name: os.environ.get(name, value) for name, value in spins.items()}


class WorkerProcess:
    """One worker, in an executor of its own: a crash breaks every process of an executor.

    It joins the process group of a keeper, which kills the group when this process is gone. That
    also ends a fit that never leaves C code, and whatever processes the fit has started.
    """

    loaded: Future[int]

    def __init__(self) -> None:
        self._keeper = subprocess.Popen(_KEEPER, stdin=subprocess.PIPE, process_group=0)
        self._killing = threading.Lock()
        self.executor = loky.ProcessPoolExecutor(
            max_workers=1,
            initializer=worker.start,
            initargs=(os.getpid(), self._keeper.pid),
            env=_thread_settings(1),
        )

    def import_ahead(self, module: str) -> None:
        """Import a module that the work will need, while there is none to load yet."""
        self.executor.submit(worker.import_ahead, module)

    def load(self, folder: Path, threads: int, quiet: bool) -> None:
        environment = {**os.environ, **_thread_settings(threads)}
        try:
            self.loaded = self.executor.submit(worker.load, folder, quiet, environment)
        except BrokenExecutor as error:  # It died as a spare, and is replaced like any idle one.
            self.loaded = Future()
            self.loaded.set_exception(error)

    def has_died(self) -> bool:
        """Waits until it has loaded the work, or failed to."""
        if (error := self.loaded.exception()) is not None:
            return isinstance(error, BrokenExecutor)
        with suppress(psutil.NoSuchProcess):
            return bool(psutil.Process(self.loaded.result()).status() == psutil.STATUS_ZOMBIE)
        return True

    def kill(self) -> None:
        with self._killing:
            if self._keeper.returncode is None:
                self.executor.shutdown(kill_workers=True)
                # Until it is waited for, the keeper's id cannot pass to another process.
                with self._keeper, suppress(OSError):
                    os.killpg(self._keeper.pid, signal.SIGKILL)
