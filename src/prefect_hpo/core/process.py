"""What a whole process shares, changed only in ways that other threads and the caller survive."""

import gc
import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from importlib.metadata import PackageNotFoundError, version
from typing import Any

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
}

Change = Callable[[], Iterator[None]]

# Python gives up on imports that wait for each other, and hands out half-made modules.
_importing = threading.RLock()
_is_ignoring = ContextVar("is_ignoring", default=False)


def switch_off_telemetry() -> None:
    """Keep Prefect and MLflow from calling out. They read this on import, so it has to stay."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def shared(change: Change) -> Change:
    """A process-wide change that the first thread to enter makes, and the last to leave undoes.

    Put `@contextmanager` on what this gives.
    """
    lock, undo, users = threading.Lock(), ExitStack(), 0

    @wraps(change)
    def entered() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return entered


@contextmanager
def default_environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """Set the variables that the user has not, and remove them again."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


@contextmanager
def at_level(level: int, sinks: Iterable[logging.Logger | logging.Handler]) -> Iterator[None]:
    """Set the level of some loggers or handlers, and give each its own back."""
    with ExitStack() as undo:
        for sink in sinks:
            undo.callback(sink.setLevel, sink.level)
            sink.setLevel(level)
        yield


class _AnyWhileIgnoring(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_ignoring.get()


class _Ignored(Warning, metaclass=_AnyWhileIgnoring):
    """A filter's category that holds every warning, but only within `ignoring_warnings`."""


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Ignore this thread's warnings.

    `catch_warnings` swaps the whole list of filters, so two threads restore each other's. If a
    library does that to this filter, what it leaves behind matches nothing.
    """
    filters: Any = warnings.filters
    own, token = ("ignore", None, _Ignored, None, 0), _is_ignoring.set(True)
    filters.insert(0, own)
    try:
        yield
    finally:
        _is_ignoring.reset(token)
        with suppress(ValueError):
            filters.remove(own)


@contextmanager
def importing() -> Iterator[None]:
    """Import large libraries, one thread at a time and about a quarter sooner.

    They make a great many objects and no garbage, so the collector leaves them alone.
    """
    with _importing:
        if not gc.isenabled() or gc.get_freeze_count():  # The program has a policy of its own.
            yield
            return
        gc.disable()
        try:
            yield
        finally:
            # Together these move everything to the oldest generation, without looking at it.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


def package_versions(names: Iterable[str]) -> dict[str, str]:
    """The versions of those of these packages that are installed."""
    found = {}
    for name in names:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
