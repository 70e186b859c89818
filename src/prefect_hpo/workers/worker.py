"""What runs inside a worker process, and the files through which it gets its work."""

import faulthandler
import gc
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from prefect_hpo.core.home import write_whole
from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.process import importing

LOG = "workers.log"
WORK, WORK_ARRAYS = "work.pickle", "work.arrays"
CODE, CODE_ARCHIVE = "code", "code.zip"
ALIGNMENT = 64
PARENT_CHECK_SECONDS = 0.5


def save_work(
    work: Work, folder: Path, import_path: Sequence[str], config: dict[str, Any] | None = None
) -> None:
    """Write the work, with its arrays beside the pickle so that processes map one shared copy.

    `config` is scikit-learn's. The work is written anew whenever a search starts or resumes, so
    no other release ever reads it.
    """
    buffers: list[pickle.PickleBuffer] = []
    body = cloudpickle.dumps(work, protocol=5, buffer_callback=buffers.append)
    spans = []
    with (folder / WORK_ARRAYS).open("wb") as arrays:
        for buffer in buffers:
            spans.append((arrays.tell(), buffer.raw().nbytes))
            arrays.write(buffer.raw())
            arrays.write(bytes(-arrays.tell() % ALIGNMENT))
        arrays.write(b"\0")  # An empty file cannot be mapped.
    (folder / WORK).write_bytes(pickle.dumps((list(import_path), config, spans, body)))


def load_work(folder: Path) -> Work:
    """The work, in a process that serves this search alone and so may take on its import path."""
    import_path, config, spans, body = pickle.loads((folder / WORK).read_bytes())
    if (folder / CODE).exists():  # On a cluster, the user's modules came with the work.
        import_path = [str(folder / CODE), *sys.path, *import_path]
    sys.path[:] = import_path  # The one that it inherited may hold another study's folder.
    with (folder / WORK_ARRAYS).open("rb") as arrays:
        mapped = memoryview(mmap.mmap(arrays.fileno(), 0, access=mmap.ACCESS_COPY))
    work: Work = pickle.loads(body, buffers=[mapped[at : at + size] for at, size in spans])
    if config:
        import_module("sklearn").set_config(**config)
    return work


def start(parent: int, group: int) -> None:
    """Keeps the worker off the command's standard output, and ends it when its parent is gone."""
    os.setpgid(0, group)
    # A service manager signals every process. Dying first would count as a failed trial.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    with suppress(OSError):  # Linux then kills a worker, not the search, when memory runs out.
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.dup2(2, 1)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """Kill the group once the parent is gone, in case a fork holds the watchdog's pipe open."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os.killpg(0, signal.SIGKILL)


@cache
def _work(folder: Path) -> Work:
    with importing():
        return load_work(folder)


def import_ahead(module: str) -> None:
    with importing():
        import_module(module)


def load(folder: Path, quiet: bool, environment: dict[str, str]) -> int:
    """Load the work and give the process id. Thread limits reach libraries imported ahead too."""
    os.environ.update(environment)
    limits = {"blas": "OPENBLAS_NUM_THREADS", "openmp": "OMP_NUM_THREADS"}
    threadpool_limits({kind: int(environment[name]) for kind, name in limits.items()})
    log = (folder / LOG).open("a")
    if quiet:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        warnings.simplefilter("ignore")
    faulthandler.enable(log)
    _work(folder)
    gc.freeze()
    return os.getpid()


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"checkpoint-{number}.pickle"


def read_checkpoint(folder: Path, number: int | None) -> bytes | None:
    with suppress(FileNotFoundError):
        return None if number is None else checkpoint_path(folder, number).read_bytes()
    return None


def run_job(folder: Path, job: Job) -> Result:
    """Run a job with checkpoints on disk. Only a failed write raises: that is no trial's fault."""
    result, pickled = run_from(folder, job, read_checkpoint(folder, job.parent))
    if pickled is not None:
        write_whole(checkpoint_path(folder, job.number), pickled)
    return result


def run_from(folder: Path, job: Job, earlier: bytes | None) -> tuple[Result, bytes | None]:
    """Run a job from its parent's checkpoint, and give its own. Both are pickled."""
    began = time.perf_counter()
    pickled = None
    try:
        result, checkpoint = _work(folder).run(job, pickle.loads(earlier) if earlier else None)
        if checkpoint is not None and not job.last:
            pickled = cloudpickle.dumps(checkpoint)
    except BaseException as error:
        result = Result(error=describe_error(error))
    return replace(result, seconds=time.perf_counter() - began), pickled


def run_pickled(folder: Path, request: bytes) -> bytes:
    """Make a call that came as bytes, to pass through processes that lack the user's modules."""
    function, arguments = pickle.loads(request)
    return bytes(cloudpickle.dumps(function(folder, *arguments)))


def call(folder: Path, function: Callable[[Work], object]) -> tuple[object, str | None]:
    """The function's answer or its error, as text because a user's exception may not unpickle."""
    try:
        return function(_work(folder)), None
    except BaseException as error:
        return None, describe_error(error)


def describe_error(error: BaseException) -> str:
    """The error's message, then a blank line and where it came from."""
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-6))
    return f"{type(error).__name__}: {str(error).strip()}\n\n{frames}"
