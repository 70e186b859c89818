"""Worker processes that can be killed one by one, so that a bad fit costs only its own trial."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from typing import Any

import loky
import psutil

from prefect_hpo.core.errors import SearchError
from prefect_hpo.workers import worker
from prefect_hpo.workers.pool import Answer, Crash, Interruption, Pool

POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 0.5
CLOSELY_WATCHED = 8
RESTARTS = 2
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0")
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
WORKERS_SHARE = 0.8
FAMILY_SECONDS = 1.0
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def core_count() -> int:
    """The cores that this process may use, within a container's limit."""
    return int(loky.cpu_count())


def _thread_settings(threads: int) -> dict[str, str]:
    given = {name: os.environ.get(name, "") for name in _THREAD_LIMITS}
    limits = {n: str(min(int(v), threads) if v.isdigit() else threads) for n, v in given.items()}
    # OpenMP's idle threads spin for long by default. On a busy machine they spin while the thread
    # that they wait for has no core, and a fit takes tens of times as long.
    spins = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
    return limits | {name: os.environ.get(name, value) for name, value in spins.items()}


class WorkerProcess:
    """One worker, in an executor of its own: a crash breaks every process of an executor.

    It joins the process group of a watchdog, which kills the group when this process is gone.
    That also ends a fit that never leaves C code, and whatever processes the fit has started.
    """

    loaded: Future[int]

    def __init__(self) -> None:
        self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        self._killing = threading.Lock()
        self.executor = loky.ProcessPoolExecutor(
            max_workers=1,
            initializer=worker.start,
            initargs=(os.getpid(), self._watchdog.pid),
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
        """Whether the process is dead, once it has loaded the work or failed to."""
        if (error := self.loaded.exception()) is not None:
            return isinstance(error, BrokenExecutor)
        with suppress(psutil.NoSuchProcess):
            return bool(psutil.Process(self.loaded.result()).status() == psutil.STATUS_ZOMBIE)
        return True

    def kill(self) -> None:
        with self._killing:
            if self._watchdog.returncode is None:
                self.executor.shutdown(kill_workers=True)
                # Until it is waited for, the watchdog's id cannot pass to another process.
                with self._watchdog, suppress(OSError):
                    os.killpg(self._watchdog.pid, signal.SIGKILL)


def machine_memory() -> int:
    """The machine's memory in bytes, within a container's limit."""
    sizes = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return int(min(sizes))


class Footprint:
    """The memory that one worker and its children hold alone, which leaves out the shared table."""

    def __init__(self, pid: int, pace: float = 1) -> None:
        self._pid, self._family_seconds = pid, pace * FAMILY_SECONDS
        self._of_children = 0
        self._listed = time.monotonic()

    def measure(self) -> int:
        with suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            # Finding children reads every process of the machine, so it is done less often.
            if time.monotonic() - self._listed > self._family_seconds:
                self._listed = time.monotonic()
                children = worker.children(recursive=True)
                self._of_children = sum(each.memory_full_info().uss for each in children)
            memory = worker.memory_info()
            return int(memory.rss - getattr(memory, "shared", 0) + self._of_children)
        return 0


class MemoryLimit:
    """Allows a worker `each` bytes; by default an equal share, or more if the others leave room."""

    def __init__(self, each: int | None, workers: int) -> None:
        self._together = 0 if each else int(WORKERS_SHARE * machine_memory())
        self._each = each or self._together // workers
        self._used = [0] * workers

    def objection(self, slot: int, used: int) -> str | None:
        """Record what a worker uses, and give the reason to kill it, if there is one."""
        self._used[slot] = used
        if used <= self._each or sum(self._used) <= self._together:
            return None
        return (
            f"The worker ran out of memory: it held {used / 1e9:.3g} GB, and its limit is "
            f"{self._each / 1e9:.3g} GB. Raise worker_memory, or lower workers."
        )

    def release(self, slot: int) -> None:
        self._used[slot] = 0


class LocalPool(Pool):
    """Workers on this machine. `quiet` sends what they print to a log file in `folder`.

    `memory` is each worker's limit in bytes. `threads` is each one's, by default an equal share.
    `spares` are processes that were started ahead; the pool takes those it needs out of the list.
    """

    def __init__(
        self,
        folder: Path,
        workers: int,
        spares: list[WorkerProcess] | None = None,
        *,
        quiet: bool,
        memory: int | None = None,
        threads: int = 0,
    ) -> None:
        self.folder, self._quiet = folder, quiet
        self._threads = threads or max(core_count() // workers, 1)
        self._memory = MemoryLimit(memory, workers)
        # Watching a worker takes CPU from this process, so many are each watched less often.
        self._pace = max(workers / CLOSELY_WATCHED, 1)
        self._closed = False
        self._replacing = threading.Lock()
        self._processes = [self._spawn(spares) for _ in range(workers)]
        self._idle: LifoQueue[int] = LifoQueue()
        for slot in range(workers):
            self._idle.put(slot)

    @property
    def capacity(self) -> int:
        return len(self._processes)

    def close(self) -> None:
        with self._replacing:
            self._closed = True
        for process in self._processes:
            process.kill()

    def wait_until_ready(self) -> None:
        for slot in range(len(self._processes)):
            self._await_start(slot)

    def run(
        self,
        function: Callable[..., Answer],
        arguments: tuple[Any, ...],
        interruption: Interruption[Answer],
        crashed: Crash[Answer],
    ) -> Answer:
        slot = self._idle.get()
        try:
            process = self._await_start(slot)
            began, footprint = time.perf_counter(), Footprint(process.loaded.result(), self._pace)
            poll = min(self._pace * POLL_SECONDS, LONGEST_POLL_SECONDS)
            running: Future[Answer] = process.executor.submit(function, self.folder, *arguments)
            while not wait([running], poll).done:
                verdict = interruption(time.perf_counter() - began)
                if verdict is None:
                    cause = self._memory.objection(slot, footprint.measure())
                    verdict = crashed(cause) if cause else None
                if verdict is not None:
                    self._replace(slot)
                    return verdict
            return running.result()
        except BrokenExecutor as error:
            self._replace(slot)
            # loky gives the exit code only in the words of its message.
            codes = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
            return crashed(f"The worker process died{f' with {codes[1]}' if codes else ''}.")
        finally:
            self._memory.release(slot)
            self._idle.put(slot)

    def _spawn(self, spares: list[WorkerProcess] | None = None) -> WorkerProcess:
        process = spares.pop() if spares else WorkerProcess()
        process.load(self.folder, self._threads, self._quiet)
        return process

    def _await_start(self, slot: int) -> WorkerProcess:
        """The slot's process, ready to run. One that died while idle is replaced at no cost."""
        for _ in range(RESTARTS):
            if not self._processes[slot].has_died():
                break
            self._replace(slot)
        if (error := self._processes[slot].loaded.exception()) is not None:
            raise SearchError(f"A worker could not load the study: {error}")
        return self._processes[slot]

    def _replace(self, slot: int) -> None:
        self._processes[slot].kill()
        with self._replacing:
            if self._closed:
                raise SearchError("The workers were stopped.")
            self._processes[slot] = self._spawn()
