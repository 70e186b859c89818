"""Points Prefect at the configured server, or else at the embedded one."""

import atexit
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

from prefect_hpo.core.home import LOOPBACK, home
from prefect_hpo.core.process import at_level, shared
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer

# A server takes seconds to start, so a process keeps its own for later searches, the latest last.
_kept: dict[Path, EmbeddedServer] = {}
_keeping = threading.Lock()
_current: ContextVar[EmbeddedServer | None] = ContextVar("embedded_server", default=None)


def configured_api_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def configured_ui_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().ui_url if configured_api_url() else None


@contextmanager
def prefect_api() -> Iterator[None]:
    """Point Prefect at its server. One that is starting needs `wait_for_api` before it is used."""
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.settings import temporary_settings

    if FlowRunContext.get() or TaskRunContext.get() or _current.get():
        yield
    elif configured_api_url():
        with _quiet_console():
            yield
    else:
        server = _embedded()
        token = _current.set(server)
        try:
            with temporary_settings({"api.url": server.api_url}), _quiet_console():
                yield
        finally:
            _current.reset(token)


def wait_for_api() -> None:
    if (server := _current.get()) is not None:
        server.wait_until_ready()


def has_lasting_server() -> bool:
    """Whether the server outlives this run, and so can act on its events."""
    return (server := _current.get()) is None or server.is_full


def embedded_server_died() -> bool:
    return (server := _current.get()) is not None and not server.is_running


def _embedded() -> EmbeddedServer:
    with _keeping:
        if _kept and next(reversed(_kept)) != home():
            _send_all()  # Prefect's senders would go on writing to the last home's server.
        if home() not in _kept or not _kept[home()].is_running:
            # A proxy for the outside world cannot reach this machine's loopback.
            if getproxies().keys() - {"no"} and not proxy_bypass(LOOPBACK):
                exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
                os.environ["no_proxy"] = f"{exempt},{LOOPBACK}".lstrip(",")
            _kept[home()] = EmbeddedServer()
        _kept[home()] = server = _kept.pop(home())
        return server


@atexit.register
def leave_embedded_servers() -> None:
    if _kept:
        _send_all()
    while _kept:
        _kept.popitem()[1].leave()


def _send_all() -> None:
    """Sends Prefect's queued logs and events. Later ones get new senders."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=10)


def _is_news(record: logging.LogRecord) -> bool:
    """Whether a record is more than the warning that a last event is still on its way."""
    return not record.getMessage().startswith("Still processing items")


@contextmanager
@shared
def _quiet_console() -> Iterator[None]:
    """Keeps Prefect's run logs off the terminal, unless the user set a level. Its UI has them."""
    import prefect.main  # noqa: F401  (sets up the handlers)
    from prefect.logging.handlers import PrefectConsoleHandler

    for sender in ("EventsWorker", "APILogWorker"):
        logging.getLogger(sender).addFilter(_is_news)
    loggers = [logging.getLogger(name) for name in ("", "prefect.flow_runs", "prefect.task_runs")]
    console = {h for each in loggers for h in each.handlers if isinstance(h, PrefectConsoleHandler)}
    with at_level(logging.CRITICAL, () if "PREFECT_LOGGING_LEVEL" in os.environ else console):
        yield
