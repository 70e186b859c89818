"""The pool whose workers are those of a Dask cluster."""

import pickle
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import cloudpickle

from prefect_hpo.core.home import write_whole
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.workers import worker
from prefect_hpo.workers.cluster.member import POLL_SECONDS, Member, WorkerLostError
from prefect_hpo.workers.cluster.roster import Roster
from prefect_hpo.workers.cluster.site import Crashed
from prefect_hpo.workers.pool import Answer, Interruption, Pool
from prefect_hpo.workers.work_file import WORK, WORK_ARRAYS

# A job that takes every worker down with it must not do so for ever.
MOST_LOSSES = 4


class DaskPool(Pool):
    """`code` holds the user's source files, by their paths below an import root.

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
        self.folder = folder
        with ZipFile(folder / worker.CODE_ARCHIVE, "w", strict_timestamps=False) as archive:
            for name, file in code.items():
                archive.write(file, name)
        files = [folder / name for name in (WORK, WORK_ARRAYS, worker.CODE_ARCHIVE)]
        self._roster = Roster(address, files, most, memory)

    @property
    def capacity(self) -> int:
        return self._roster.capacity

    def wait_until_ready(self) -> None:
        """Until one worker is. The others join as they get ready."""
        while (member := self._roster.take()) is None:
            pass
        self._roster.give_back(member)

    def close(self) -> None:
        self._roster.close()

    def _fit(
        self, job: Job, interruption: Interruption[Result], crashed: Callable[[str], Result]
    ) -> Result:
        """Checkpoints travel with the job and its result, so that no worker holds the only copy."""

        def interrupted(seconds: float) -> tuple[Result, bytes | None] | None:
            return None if (result := interruption(seconds)) is None else (result, None)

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
        crashed: Callable[[str], Answer],
    ) -> Answer:
        sealed = cloudpickle.dumps((function, arguments))
        for _ in range(MOST_LOSSES):
            while (member := self._roster.take()) is None:
                if (verdict := interruption(0.0)) is not None:
                    return verdict
            try:
                return _run_on(member, sealed, interruption, crashed)
            except WorkerLostError:
                self._roster.drop(member)
                time.sleep(2 * POLL_SECONDS)  # Workers often leave together. Learn which did.
            finally:
                self._roster.give_back(member)
        self._roster.require_open()
        return crashed(f"{MOST_LOSSES} Dask workers in a row were lost while they ran this job.")


def _run_on(
    member: Member,
    sealed: bytes,
    interruption: Interruption[Answer],
    crashed: Callable[[str], Answer],
) -> Answer:
    began, verdict = time.monotonic(), None

    def must_end(seconds_run: Callable[[], float]) -> bool:
        nonlocal began, verdict
        verdict = interruption(time.monotonic() - began)
        if verdict is not None and interruption(0.0) is None:
            # A trial's own limit must not count the time that the job spent in a queue.
            verdict = interruption(seconds := seconds_run())
            began = time.monotonic() - seconds
        return verdict is not None

    answer = member.run(sealed, must_end)
    if verdict is not None:
        return verdict
    opened: Answer = crashed(answer.cause) if isinstance(answer, Crashed) else pickle.loads(answer)
    return opened
