"""What the engine asks of the workers, on this machine or on a cluster."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar, cast

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.workers import worker

Answer = TypeVar("Answer")
# Is asked, by the seconds that a call has run, for an answer with which to kill its process.
Interruption = Callable[[float], Answer | None]
# Makes the answer from the cause of a process's death.
Crash = Callable[[str], Answer]


class Pool(AbstractContextManager["Pool"]):
    """Workers that run the work in `folder`, where checkpoints lie too. Safe on threads."""

    folder: Path

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many jobs can run at once, as of now."""

    @abstractmethod
    def wait_until_ready(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Kill all that is running. Whoever waits for a worker gets a `SearchError`."""

    @abstractmethod
    def run(
        self,
        function: Callable[..., Answer],
        arguments: tuple[Any, ...],
        interruption: Interruption[Answer],
        crashed: Crash[Answer],
    ) -> Answer:
        """Call `function(the worker's folder, *arguments)` in an idle worker process."""

    def __exit__(self, *error: object) -> None:
        self.close()

    def fit(self, job: Job, interruption: Interruption[Result]) -> Result:
        """Run a job on an idle worker. If the worker dies, that is the result's error."""
        began = time.perf_counter()

        def crashed(cause: str) -> Result:
            return Result(seconds=time.perf_counter() - began, error=cause)

        return self._fit(job, interruption, crashed)

    def _fit(self, job: Job, interruption: Interruption[Result], crashed: Crash[Result]) -> Result:
        return self.run(worker.run_job, (job,), interruption, crashed)

    def call(self, function: Callable[[Any], Answer], limit: float | None = None) -> Answer:
        """Call `function(the work)` on an idle worker, or raise a `SearchError` with the cause.

        The function travels in a pickle with all that it refers to, so keep that small.
        """

        def overdue(seconds: float) -> tuple[object, str | None] | None:
            return (None, f"It took over {limit:g} s.") if limit and seconds > limit else None

        answer, error = self.run(worker.call, (function,), overdue, lambda cause: (None, cause))
        if error is not None:
            raise SearchError(error.partition("\n\n")[0])
        return cast(Answer, answer)

    def has_checkpoint(self, job: int) -> bool:
        return worker.checkpoint_path(self.folder, job).exists()

    def free(self, jobs: Iterable[int]) -> None:
        for number in jobs:
            worker.checkpoint_path(self.folder, number).unlink(missing_ok=True)
