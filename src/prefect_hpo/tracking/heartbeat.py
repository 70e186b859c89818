"""The one sign of life between machines: a time in an MLflow tag, renewed from a thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

BEAT_SECONDS = 15.0
SILENCE_SECONDS = 90.0


def is_beating(stamp: str) -> bool:
    """Whether the heartbeat that wrote this time is taken to go on."""
    return time.time() - float(stamp) < SILENCE_SECONDS


class Heartbeat:
    """Calls `write` with the time until it is stopped, and then `erase`. Either may fail."""

    def __init__(
        self, write: Callable[[float], None], erase: Callable[[], None] = lambda: None
    ) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._beat, args=(write, erase), name="heartbeat", daemon=True
        )
        self._thread.start()

    def _beat(self, write: Callable[[float], None], erase: Callable[[], None]) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            with suppress(Exception):
                write(time.time())
        with suppress(Exception):
            erase()

    def stop(self, wait: float = 0) -> None:
        self._stopped.set()
        self._thread.join(wait)
