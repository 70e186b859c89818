"""Saves a search's work once, for every worker to map into memory."""

import mmap
import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from prefect_hpo.training.local_code import carrying_local_code

ALIGNMENT = 64


def save_snapshot(content: Any, path: Path) -> None:
    """Arrays are written beside the pickle, so that processes share one copy of them."""
    buffers: list[pickle.PickleBuffer] = []
    with carrying_local_code(unless_on_path=True):
        body = cloudpickle.dumps(content, protocol=5, buffer_callback=buffers.append)
    spans = []
    with path.with_suffix(".arrays").open("wb") as arrays:
        for buffer in buffers:
            spans.append((arrays.tell(), arrays.write(buffer.raw())))
            arrays.write(bytes(-arrays.tell() % ALIGNMENT))
        arrays.write(b"\0")  # An empty file cannot be mapped.
    path.write_bytes(pickle.dumps((sys.path, spans, body)))


def load_snapshot(path: Path) -> Any:
    import_paths, spans, body = pickle.loads(path.read_bytes())
    sys.path.extend(each for each in import_paths if each not in sys.path)
    with path.with_suffix(".arrays").open("rb") as arrays:
        mapped = memoryview(mmap.mmap(arrays.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(body, buffers=[mapped[start : start + size] for start, size in spans])
