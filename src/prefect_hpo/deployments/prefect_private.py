"""The only use of Prefect's private names."""

from typing import Any

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker


def drop_unsent_events() -> None:
    """Give up the queued events and logs. At exit Prefect would try each for 10 s."""
    kinds: tuple[Any, ...] = (EventsWorker, APILogWorker)
    for service in {each for kind in kinds for each in kind._instances.values()}:
        if isinstance(service, kinds) and service._task is not None:
            service._loop.call_soon_threadsafe(service._task.cancel)
