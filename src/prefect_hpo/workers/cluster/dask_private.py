"""Every use of a name that Dask does not promise to keep."""

import asyncio
from concurrent import futures
from typing import Any

from dask.typing import Key
from distributed import Client, Future, Worker
from distributed.client import ClosedClientError as ClosedClientError
from distributed.core import Status


def is_wanted(worker: Worker, key: Key) -> bool:
    """Whether the worker is up, and some client still holds the future of this task on it."""
    state = getattr(worker.state.tasks.get(key), "state", None)
    is_up = worker.status not in (Status.closing, Status.closed, Status.failed)
    return is_up and state in ("executing", "memory")


def memory_limit(worker: Worker) -> int | None:
    return worker.memory_manager.memory_limit


def fetch(client: Client, future: Future[Any]) -> futures.Future[Any]:
    """Start to fetch a task's result, in a way that can be cancelled.

    `Future.result` could wait for ever on a worker that died just after the task ended.
    """

    async def result() -> Any:
        return await future

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(result(), loop.asyncio_loop)
