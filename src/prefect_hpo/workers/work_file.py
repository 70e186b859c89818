"""Hands a search's work to its workers, in one file that they all map into memory.

It is written anew whenever a search starts or resumes, so no other release ever reads it.
"""

import mmap
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import cloudpickle

from prefect_hpo.core.jobs import Work

WORK, WORK_ARRAYS = "work.pickle", "work.arrays"
ALIGNMENT = 64


def save_work(work: Work, folder: Path, import_path: Sequence[str]) -> None:
    """Write the work, with its arrays beside the pickle so that processes share one copy."""
    buffers: list[pickle.PickleBuffer] = []
    body = cloudpickle.dumps(work, protocol=5, buffer_callback=buffers.append)
    spans = []
    with (folder / WORK_ARRAYS).open("wb") as arrays:
        for buffer in buffers:
            spans.append((arrays.tell(), arrays.write(buffer.raw())))
            arrays.write(bytes(-arrays.tell() % ALIGNMENT))
        arrays.write(b"\0")  # An empty file cannot be mapped.
    (folder / WORK).write_bytes(pickle.dumps((list(import_path), spans, body)))


def load_work(folder: Path) -> Work:
    """The work, in a process that serves this search alone and so may take on its import path."""
    import_path, spans, body = pickle.loads((folder / WORK).read_bytes())
    sys.path.extend(each for each in import_path if each not in sys.path)
    with (folder / WORK_ARRAYS).open("rb") as arrays:
        mapped = memoryview(mmap.mmap(arrays.fileno(), 0, access=mmap.ACCESS_COPY))
    work: Work = pickle.loads(body, buffers=[mapped[at : at + size] for at, size in spans])
    return work
