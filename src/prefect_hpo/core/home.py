"""The home folder, where embedded state lives, and the files and locks that outlast a kill."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

LOOPBACK = "127.0.0.1"  # The only address on which the embedded servers listen.

Kept = TypeVar("Kept")


def home(*parts: str) -> Path:
    """The home folder or one inside it, made if need be. It holds data, so it is private."""
    root = Path(os.environ.get("PREFECT_HPO_HOME") or "~/.prefect-hpo").expanduser().resolve()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    root.joinpath(*parts).mkdir(parents=True, exist_ok=True)
    return root.joinpath(*parts)


def file_lock(name: str) -> FileLock:
    """A lock among this home's processes and threads. It ends however its process dies."""
    return FileLock(home("locks") / f"{name}.lock", thread_local=False)


def is_held(lock_file: str | Path) -> bool:
    """Whether a file lock's holder lives. This is the one sign of life on a machine."""
    try:
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True


def write_whole(path: Path, content: bytes) -> None:
    """Write a file that never exists in part, however this process ends."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def kept(path: Path, make: Callable[[], Kept]) -> Kept:
    """What `make` gave the first time, in this process or in one that was killed."""
    if path.exists():
        value: Kept = pickle.loads(path.read_bytes())
    else:
        value = make()
        write_whole(path, pickle.dumps(value))
    return value
