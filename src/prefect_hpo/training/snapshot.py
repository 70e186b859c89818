"""Saves a search's work once, for every worker to map into memory and for `resume` to read."""

import io
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from prefect_hpo.study.schema import DataSpec, SearchSettings
from prefect_hpo.study.sources import describe
from prefect_hpo.training.local_code import carrying_local_code

ALIGNMENT = 64
Kept = TypeVar("Kept")


class _WithoutAddresses(cloudpickle.Pickler):  # type: ignore[misc]
    """What a study's addresses gave is in the snapshot, and they may hold credentials."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is DataSpec:
            return value.model_copy(update={"source": describe(value.source)}).__reduce_ex__(5)
        if SearchSettings in type(value).__mro__:
            return value.model_copy(update={"precedents": []}).__reduce_ex__(5)
        return super().reducer_override(value)


def save_snapshot(parts: Sequence[Any], path: Path, *, with_addresses: bool = False) -> None:
    """Arrays are written beside the pickle, so that processes share one copy of them.

    What a part shares with earlier ones is stored once.
    """
    buffers: list[pickle.PickleBuffer] = []
    kind = cloudpickle.Pickler if with_addresses else _WithoutAddresses
    pickler = kind(body := io.BytesIO(), protocol=5, buffer_callback=buffers.append)
    with carrying_local_code(unless_on_path=True):
        for part in parts:
            pickler.dump(part)
    spans = []
    with path.with_suffix(".arrays").open("wb") as arrays:
        for buffer in buffers:
            spans.append((arrays.tell(), arrays.write(buffer.raw())))
            arrays.write(bytes(-arrays.tell() % ALIGNMENT))
        arrays.write(b"\0")  # An empty file cannot be mapped.
    write_whole(path, pickle.dumps((sys.path, spans, body.getvalue())))


def load_snapshot(path: Path) -> Iterator[Any]:
    """The parts in order, each loaded when it is asked for. A worker needs only the first."""
    import_paths, spans, body = pickle.loads(path.read_bytes())
    sys.path.extend(each for each in import_paths if each not in sys.path)
    with path.with_suffix(".arrays").open("rb") as arrays:
        mapped = memoryview(mmap.mmap(arrays.fileno(), 0, access=mmap.ACCESS_COPY))
    buffers = [mapped[start : start + size] for start, size in spans]
    unpickler = pickle.Unpickler(stream := io.BytesIO(body), buffers=buffers)
    while stream.tell() < len(body):
        yield unpickler.load()


def write_whole(path: Path, content: bytes) -> None:
    """The file never exists in part, however this process ends."""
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
        write_whole(path, pickle.dumps(value := make()))
    return value
