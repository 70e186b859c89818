"""One Dask worker as the coordinator sees it."""

import pickle
import platform
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

from prefect_hpo.core.process import ignoring_warnings, package_versions
from prefect_hpo.workers.cluster import dask_private, workspace
from prefect_hpo.workers.pool import Answer, Crash, Interruption

# Every job in flight has a thread that wakes this often, so it is long.
POLL_SECONDS = 0.5
ANSWER_SECONDS = 5.0
CHUNK_BYTES = 8 * 2**20
# Their objects travel in pickles, and their versions change scores.
_PACKAGES = (
    *("scikit-learn", "numpy", "pandas", "scipy", "pyarrow", "cloudpickle"),
    *("lightgbm", "xgboost", "xgboost-cpu", "jax", "optax"),
)
_uploads = threading.Semaphore(8)


class WorkerLostError(Exception):
    """The worker has left, or has closed the search's workspace."""


class WorkerUnfitError(Exception):
    """The worker cannot run this search. The message completes "The worker ..."."""


def _dispatcher() -> Callable[[bytes], Any]:
    """A function that makes a pickled call. It travels by value: the scheduler needs only Dask."""

    def prefect_hpo(request: bytes) -> Any:
        function, arguments = pickle.loads(request)
        return function(*arguments)

    return prefect_hpo


class WorkerHandle:
    """Runs up to `slots` calls at once on the worker at `address`, as tasks pinned to it."""

    def __init__(self, client: Client, address: str, slots: int) -> None:
        self.address, self.slots = address, slots
        self.is_lost = False
        self._client = client
        self._lease: Future[str] | None = None
        self._workspace = ""

    def set_up(self, files: Iterable[Path], memory: int | None) -> None:
        """Check the worker, send it the files and start its processes."""
        self._check_versions()
        self._lease = self._submit(workspace.create)
        self._workspace = self._answer(self._lease)
        with _uploads:
            for path in files:
                with path.open("rb") as stream:
                    while chunk := stream.read(CHUNK_BYTES):
                        self._answer(self._submit_in_workspace(workspace.append, path.name, chunk))
        self._answer(self._submit_in_workspace(workspace.start, self.slots, memory))

    def release(self) -> None:
        """Give up the worker, which then kills the search's processes and removes its files."""
        self.is_lost = True
        if self._lease is not None:
            self._lease.release()

    def _check_versions(self) -> None:
        # Only the standard library is certain to be there, and to load under another Python.
        theirs = self._answer(self._submit_plain(platform.python_version_tuple))
        ours = platform.python_version_tuple()
        _compare({"Python": ".".join(theirs[:2])}, {"Python": ".".join(ours[:2])})
        try:
            theirs = self._answer(self._submit_plain(version, "prefect-hpo"))
        except PackageNotFoundError:
            raise WorkerUnfitError("does not have prefect-hpo installed") from None
        _compare({"prefect-hpo": theirs}, {"prefect-hpo": version("prefect-hpo")})
        theirs = self._answer(self._submit(package_versions, _PACKAGES))
        _compare(theirs, package_versions(_PACKAGES))

    def run(
        self, request: bytes, interruption: Interruption[Answer], crashed: Crash[Answer]
    ) -> Answer:
        """Make a pickled call in one of the worker's processes, as `Pool.run` does."""
        began, verdict = time.monotonic(), None
        future = self._submit_in_workspace(workspace.run, request)

        def must_end() -> bool:
            nonlocal began, verdict
            verdict = interruption(time.monotonic() - began)
            if verdict is not None and interruption(0.0) is None:
                # A trial's own limit must not count the time that the job spent in a queue.
                seconds = self._seconds_run(future)
                verdict, began = interruption(seconds), time.monotonic() - seconds
            return verdict is not None

        try:
            reply = self._answer(future, must_end)
        finally:
            future.release()  # If the task is still running, its process is killed.
        if verdict is not None:
            return verdict
        return crashed(reply.cause) if isinstance(reply, workspace.Crashed) else pickle.loads(reply)

    def _seconds_run(self, future: Future[Any]) -> float:
        request = pickle.dumps((workspace.seconds_run, (future.key,)))
        options: dict[str, Any] = {"workers": [self.address], "callback_timeout": ANSWER_SECONDS}
        with suppress(Exception):  # A worker that does not answer is no fault of the trial.
            return float(self._client.run(_dispatcher(), request, **options)[self.address])
        return 0.0

    def _submit_in_workspace(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        return self._submit(workspace.unless_closed, function, self._workspace, *arguments)

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        return self._submit_plain(_dispatcher(), pickle.dumps((function, arguments)))

    def _submit_plain(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        key = f"prefect_hpo-{uuid.uuid4().hex}"
        try:
            # For a large task Dask advises `scatter`, but scattered data dies with its worker.
            with ignoring_warnings():
                future: Future[Any] = self._client.submit(
                    function, *arguments, key=key, workers=[self.address]
                )
        except dask_private.ClosedClientError:
            raise WorkerLostError from None
        return future

    def _answer(self, future: Future[Any], must_end: Callable[[], bool] = lambda: False) -> Any:
        """Wait for a task's result. Gives `None` as soon as `must_end`."""
        fetching = dask_private.fetch(self._client, future)
        try:
            while not futures.wait([fetching], POLL_SECONDS).done:
                if self.is_lost:
                    raise WorkerLostError
                if must_end():
                    return None
            answer = fetching.result()
        except (futures.CancelledError, KilledWorker, OSError) as error:
            if future.status == "error" and not isinstance(error, KilledWorker):
                raise
            raise WorkerLostError from None
        finally:
            with suppress(RuntimeError):  # The client's loop has closed.
                fetching.cancel()
        if isinstance(answer, workspace.Closed):
            raise WorkerLostError
        return answer


def _compare(theirs: dict[str, str], ours: dict[str, str]) -> None:
    differences = [
        f"{name} {theirs[name]} where this machine has {ours[name]}"
        for name in sorted(theirs.keys() & ours.keys())
        if theirs[name] != ours[name]
    ]
    if differences:
        raise WorkerUnfitError(f"has {', and '.join(differences)}")
