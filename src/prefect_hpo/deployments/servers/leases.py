"""Counts a shared server's users by file locks, which end however their process dies."""

import json
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from prefect_hpo.core.home import is_held

ADDRESS_FILE = "address"


def take_lease(folder: Path, port: int) -> FileLock:
    lease = FileLock(folder / f"{port}-{uuid.uuid4().hex}.lease", thread_local=False)
    lease.acquire()
    return lease


def has_users(folder: Path, port: int) -> bool:
    """Whether a lease is held; if not, remove the address so nobody joins. Needs the `gate`."""
    for path in folder.glob(f"{port}-*.lease"):
        if is_held(path):
            return True
        path.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        if json.loads((folder / ADDRESS_FILE).read_bytes())[0] == port:
            (folder / ADDRESS_FILE).unlink()
    return False


def gate(folder: Path) -> FileLock:
    """The lock for joining a server and for stopping it, so that the two never cross."""
    return FileLock(folder / "gate.lock")
