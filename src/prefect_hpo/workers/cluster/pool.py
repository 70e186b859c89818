"""The pool whose workers are those of a Dask cluster."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import cloudpickle

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.home import write_whole
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.workers import worker
from prefect_hpo.workers.cluster import worker_handle
from prefect_hpo.workers.cluster.connection import connect
from prefect_hpo.workers.pool import Answer, Crash, Interruption, Pool

# A job that takes every worker down with it must not do so for ever.
MOST_LOSSES = 4
SILENT_SCHEDULER_SECONDS = 60.0
EMPTY_CLUSTER_SECONDS = 600.0
_UPLOADS = (worker.WORK, worker.WORK_ARRAYS, worker.CODE_ARCHIVE)
log = logging.getLogger(__name__)


class DaskPool(Pool):
    """Follows a cluster's workers as they come and go, and runs jobs in their idle slots.

    `code` holds the user's source files, by their paths below an import root.
    `most` caps the jobs at once, and `memory` is each one's limit in bytes.
    """

    def __init__(
        self,
        folder: Path,
        address: str,
        code: Mapping[str, Path],
        *,
        most: int | None = None,
        memory: int | None = None,
    ) -> None:
        self.folder, self._address, self._most, self._memory = folder, address, most, memory
        with ZipFile(folder / worker.CODE_ARCHIVE, "w", strict_timestamps=False) as archive:
            for name, file in code.items():
                archive.write(file, name)
        self._client = connect(address)
        self._changed = threading.Condition()
        self._handles: dict[str, worker_handle.WorkerHandle] = {}
        self._ready: set[worker_handle.WorkerHandle] = set()
        self._idle: deque[worker_handle.WorkerHandle] = deque()
        self._refused: dict[str, str] = {}
        self._empty_since: float | None = None
        self._failure: tuple[type[Exception], str] | None = None
        threading.Thread(target=self._follow, name="dask-pool", daemon=True).start()

    @property
    def capacity(self) -> int:
        with self._changed:
            return sum(handle.slots for handle in self._ready)

    def wait_until_ready(self) -> None:
        """Wait until one worker is ready. The others join later."""
        handle = self._take()
        while handle is None:
            handle = self._take()
        self._give_back(handle)

    def close(self) -> None:
        self._fail(SearchError, "The workers were stopped.")
        with suppress(Exception):  # Once the connection ends, however it does, Dask cleans up.
            self._client.close(timeout=worker_handle.ANSWER_SECONDS)

    def _fit(self, job: Job, interruption: Interruption[Result], crashed: Crash[Result]) -> Result:
        """Send checkpoints with the job and its result, so that no worker holds the only copy."""

        def interrupted(seconds: float) -> tuple[Result, bytes | None] | None:
            result = interruption(seconds)
            return None if result is None else (result, None)

        arguments = (job, worker.read_checkpoint(self.folder, job.parent))
        result, checkpoint = self.run(
            worker.run_from, arguments, interrupted, lambda cause: (crashed(cause), None)
        )
        if checkpoint is not None:
            write_whole(worker.checkpoint_path(self.folder, job.number), checkpoint)
        return result

    def run(
        self,
        function: Callable[..., Answer],
        arguments: tuple[Any, ...],
        interruption: Interruption[Answer],
        crashed: Crash[Answer],
    ) -> Answer:
        request = cloudpickle.dumps((function, arguments))
        for _ in range(MOST_LOSSES):
            handle = self._take()
            while handle is None:
                if (verdict := interruption(0.0)) is not None:
                    return verdict
                handle = self._take()
            try:
                return handle.run(request, interruption, crashed)
            except worker_handle.WorkerLostError:
                self._drop(handle)
                time.sleep(2 * worker_handle.POLL_SECONDS)  # Others may have left with it.
            finally:
                self._give_back(handle)
        self._require_open()
        return crashed(f"{MOST_LOSSES} Dask workers in a row were lost while they ran this job.")

    def _take(self) -> worker_handle.WorkerHandle | None:
        """A worker with an idle slot, or `None` after a moment without one."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._has_idle() or self._failure, worker_handle.POLL_SECONDS
            )
            self._require_open()
            return self._idle.popleft() if self._has_idle() else None

    def _has_idle(self) -> bool:
        return bool(self._idle) and self._client.status == "running"

    def _require_open(self) -> None:
        if self._failure is not None:
            kind, message = self._failure
            raise kind(message)

    def _give_back(self, handle: worker_handle.WorkerHandle) -> None:
        with self._changed:
            if not handle.is_lost:
                self._idle.append(handle)
                self._changed.notify()

    def _drop(self, handle: worker_handle.WorkerHandle) -> None:
        """Forget a worker. If it is still in the cluster, it will be set up afresh."""
        with self._changed:
            handle.release()
            self._ready.discard(handle)
            self._idle = deque(each for each in self._idle if each is not handle)
            if self._handles.get(handle.address) is handle:
                del self._handles[handle.address]

    def _fail(self, kind: type[Exception], message: str) -> None:
        with self._changed:
            self._failure = self._failure or (kind, message)
            for handle in list(self._handles.values()):
                self._drop(handle)
            self._changed.notify_all()

    def _follow(self) -> None:
        answered = time.monotonic()
        while self._failure is None:
            try:
                threads = self._client.nthreads(callback_timeout=SILENT_SCHEDULER_SECONDS)
            except Exception:
                is_silent = time.monotonic() - answered >= SILENT_SCHEDULER_SECONDS
                if is_silent or self._client.status == "closed":
                    self._fail(
                        SearchError,
                        f"The Dask scheduler at {self._address} stopped answering. Every finished "
                        "trial is saved: `resume` continues, with --cluster if it has moved.",
                    )
            else:
                answered = time.monotonic()
                with self._changed:
                    self._update(threads)
                    self._require_workers(threads)
            time.sleep(worker_handle.POLL_SECONDS)

    def _update(self, threads: dict[str, int]) -> None:
        for address in self._handles.keys() - threads.keys():
            log.warning("The Dask worker %s has left. Its jobs run again elsewhere.", address)
            self._drop(self._handles[address])
        self._refused = {key: why for key, why in self._refused.items() if key in threads}
        for address in sorted(threads.keys() - self._handles.keys() - self._refused.keys()):
            slots = threads[address]
            if self._most is not None:
                slots = min(slots, self._most - sum(h.slots for h in self._handles.values()))
            if slots > 0 and self._failure is None:
                handle = worker_handle.WorkerHandle(self._client, address, slots)
                self._handles[address] = handle
                threading.Thread(target=self._set_up, args=[handle], daemon=True).start()

    def _require_workers(self, threads: dict[str, int]) -> None:
        if threads:
            self._empty_since = None
            if len(self._refused) == len(threads):
                address, reason = min(self._refused.items())
                self._fail(
                    InputError,
                    f"No worker of the Dask cluster can run this search: {address} {reason}. "
                    "Give the workers the packages and versions of this machine.",
                )
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            log.warning("The Dask cluster at %s has no workers. Waiting for one.", self._address)
        elif time.monotonic() - self._empty_since > EMPTY_CLUSTER_SECONDS:
            self._fail(
                SearchError,
                f"The Dask cluster at {self._address} has had no workers for "
                f"{EMPTY_CLUSTER_SECONDS:g} s. Start some, then resume or start again.",
            )

    def _set_up(self, handle: worker_handle.WorkerHandle) -> None:
        try:
            handle.set_up([self.folder / name for name in _UPLOADS], self._memory)
        except worker_handle.WorkerLostError:
            self._drop(handle)
        except Exception as error:
            is_worded = isinstance(error, worker_handle.WorkerUnfitError)
            reason = str(error) if is_worded else f"failed to start ({str(error).rstrip('.')})"
            with self._changed:
                if not handle.is_lost:
                    log.warning("The Dask worker %s is not used: it %s.", handle.address, reason)
                    self._refused[handle.address] = reason
                self._drop(handle)
        else:
            with self._changed:
                if not handle.is_lost:
                    self._ready.add(handle)
                    self._idle.extend([handle] * handle.slots)
                    self._changed.notify(handle.slots)
