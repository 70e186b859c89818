"""Watches the workers' memory, so that a greedy fit fails before the machine does."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

WORKERS_SHARE = 0.8
FAMILY_SECONDS = 1.0
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """The machine's memory in bytes, within a container's limit."""
    sizes = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return int(min(sizes))


class Footprint:
    """The memory that one worker and its children hold alone, which leaves out the shared table."""

    def __init__(self, pid: int, pace: float = 1) -> None:
        self._pid, self._family_seconds = pid, pace * FAMILY_SECONDS
        self._of_children = 0
        self._listed = time.monotonic()

    def measure(self) -> int:
        with suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            # Finding children reads every process of the machine, so it is done less often.
            if time.monotonic() - self._listed > self._family_seconds:
                self._listed = time.monotonic()
                children = worker.children(recursive=True)
                self._of_children = sum(each.memory_full_info().uss for each in children)
            memory = worker.memory_info()
            return int(memory.rss - getattr(memory, "shared", 0) + self._of_children)
        return 0


class MemoryLimit:
    """Allows a worker `each` bytes; by default an equal share, or more if the others leave room."""

    def __init__(self, each: int | None, workers: int) -> None:
        self._together = 0 if each else int(WORKERS_SHARE * machine_memory())
        self._each = each or self._together // workers
        self._used = [0] * workers

    def objection(self, slot: int, used: int) -> str | None:
        """Record what a worker uses, and give the reason to kill it, if there is one."""
        self._used[slot] = used
        if used <= self._each or sum(self._used) <= self._together:
            return None
        return (
            f"The worker ran out of memory: it held {used / 1e9:.3g} GB, and its limit is "
            f"{self._each / 1e9:.3g} GB. Raise worker_memory, or lower workers."
        )

    def release(self, slot: int) -> None:
        self._used[slot] = 0
