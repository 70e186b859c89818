"""One Dask worker as the coordinator sees it. All that it is asked is a task pinned to it."""

import asyncio
import pickle
import platform
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.workers.cluster import site

# Every job in flight has a thread that wakes this often, so it is long.
POLL_SECONDS = 0.5
ANSWER_SECONDS = 5.0
CHUNK_BYTES = 8 * 2**20
_uploads = threading.Semaphore(8)


class WorkerLostError(Exception):
    """The worker has left, or has closed the search's site."""


class WorkerUnfitError(Exception):
    """The worker cannot run this search. The message completes "The worker ..."."""


def _dispatcher() -> Callable[[bytes], Any]:
    """A nested function travels by value, so the scheduler needs nothing but Dask."""

    def prefect_hpo(request: bytes) -> Any:
        function, arguments = pickle.loads(request)
        return function(*arguments)

    return prefect_hpo


class Member:
    def __init__(self, client: Client, address: str, slots: int) -> None:
        self.address, self.slots = address, slots
        self.is_lost = False
        self._client = client
        self._lease: Future[Any] | None = None
        self._site = ""

    def admit(self, files: Iterable[Path], memory: int | None) -> None:
        """Check the worker, send it the files and start its processes."""
        self._check_versions()
        self._lease = self._submit(site.open_site)
        self._site = self._answer(self._lease)
        with _uploads:
            for path in files:
                with path.open("rb") as stream:
                    while chunk := stream.read(CHUNK_BYTES):
                        self._ask(site.append, self._site, path.name, chunk)
        self._ask(site.start, self._site, self.slots, memory)

    def dismiss(self) -> None:
        """The worker then kills the search's processes and removes its files."""
        self.is_lost = True
        if self._lease is not None:
            self._lease.release()

    def _check_versions(self) -> None:
        # Only the standard library is certain to be there, and to load under another Python.
        python = self._answer(self._submit_plain(platform.python_version_tuple))
        _compare({"Python": ".".join(python[:2])}, {"Python": _own_python()})
        try:
            theirs = self._answer(self._submit_plain(version, "prefect-hpo"))
        except PackageNotFoundError:
            raise WorkerUnfitError("does not have prefect-hpo installed") from None
        _compare({"prefect-hpo": theirs}, {"prefect-hpo": version("prefect-hpo")})
        _compare(self._ask(site.versions), site.versions())

    def run(self, sealed: bytes, must_end: Callable[[Callable[[], float]], bool]) -> Any:
        """The answer, or `None` if `must_end`, which can ask the worker for the seconds run."""
        future = self._submit(site.run, self._site, sealed)
        try:
            return self._answer(future, lambda: must_end(lambda: self._seconds_run(future)))
        finally:
            future.release()  # If the task is still running, its process is killed.

    def _seconds_run(self, future: Future[Any]) -> float:
        with suppress(Exception):  # A worker that does not answer is no fault of the trial.
            options: dict[str, Any] = {
                "workers": [self.address],
                "callback_timeout": ANSWER_SECONDS,
            }
            request = pickle.dumps((site.seconds_run, (future.key,)))
            return float(self._client.run(_dispatcher(), request, **options)[self.address])
        return 0.0

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._answer(self._submit(function, *arguments))

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._submit_plain(_dispatcher(), pickle.dumps((function, arguments)))

    def _submit_plain(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        key = f"prefect_hpo-{uuid.uuid4().hex}"
        try:
            # For a large task Dask advises `scatter`, but scattered data dies with its worker.
            with ignoring_warnings():
                future: Future[Any] = self._client.submit(
                    function, *arguments, key=key, workers=[self.address]
                )
        except ClosedClientError:
            raise WorkerLostError from None
        return future

    def _answer(self, future: Future[Any], must_end: Callable[[], bool] = lambda: False) -> Any:
        """`Future.result` could wait for ever on a worker that died just after the task ended."""

        async def fetch() -> Any:
            return await future

        loop: Any = self._client.loop
        fetching = asyncio.run_coroutine_threadsafe(fetch(), loop.asyncio_loop)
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
        if isinstance(answer, site.Gone):
            raise WorkerLostError
        return answer


def _own_python() -> str:
    return ".".join(platform.python_version_tuple()[:2])


def _compare(theirs: dict[str, str], ours: dict[str, str]) -> None:
    differences = [
        f"{name} {theirs[name]} where this machine has {ours[name]}"
        for name in sorted(theirs.keys() & ours.keys())
        if theirs[name] != ours[name]
    ]
    if differences:
        raise WorkerUnfitError(f"has {', and '.join(differences)}")
