"""Worker processes that can be killed one by one, so that a bad fit costs only its own trial."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, wait
from pathlib import Path
from queue import LifoQueue
from typing import Any

import loky

from prefect_hpo.core.errors import SearchError
from prefect_hpo.workers.memory import Footprint, MemoryLimit
from prefect_hpo.workers.pool import Answer, Pool
from prefect_hpo.workers.worker_process import WorkerProcess

POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 0.5
CLOSELY_WATCHED = 8
RESTARTS = 2


def core_count() -> int:
    """The cores that this process may use, within a container's limit."""
    return int(loky.cpu_count())


class LocalPool(Pool):
    """Runs the work in `folder`. `quiet` sends what workers print to a log file there.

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
        interruption: Callable[[float], Answer | None],
        crashed: Callable[[str], Answer],
    ) -> Answer:
        slot = self._idle.get()
        try:
            process = self._await_start(slot)
            began, footprint = time.perf_counter(), Footprint(process.loaded.result(), self._pace)
            poll = min(self._pace * POLL_SECONDS, LONGEST_POLL_SECONDS)
            running: Future[Answer] = process.executor.submit(function, self.folder, *arguments)
            while not wait([running], poll).done:
                verdict = interruption(time.perf_counter() - began)
                if verdict is None and (cause := self._memory.objection(slot, footprint.measure())):
                    verdict = crashed(cause)
                if verdict is not None:
                    self._replace(slot)
                    return verdict
            return running.result()
        except BrokenExecutor as error:
            self._replace(slot)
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
        """A worker that died while idle is replaced at no cost to the next job."""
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
