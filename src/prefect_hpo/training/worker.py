"""What runs inside a worker process."""

import faulthandler
import gc
import os
import pickle
import signal
import threading
import time
import traceback
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from prefect_hpo.study.jobs import Job, Result
from prefect_hpo.training.snapshot import load_snapshot

SNAPSHOT = "snapshot.pickle"
LOG = "workers.log"
PARENT_CHECK_SECONDS = 0.5


def start(folder: Path, parent: int, quiet: bool) -> None:
    """Keeps the worker off the command's standard output, and ends it when its parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log = (folder / LOG).open("a")
    if quiet:
        os.dup2(log.fileno(), 2)
        warnings.simplefilter("ignore")
    os.dup2(2, 1)
    faulthandler.enable(log)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)


@cache
def _work(folder: Path) -> Any:
    # Loading imports the libraries, which makes a great many objects and no garbage.
    gc.disable()
    try:
        return load_snapshot(folder / SNAPSHOT)
    finally:
        gc.freeze()
        gc.enable()


def load(folder: Path) -> int:
    _work(folder)
    return os.getpid()


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"checkpoint-{number}.pickle"


def run_job(folder: Path, job: Job) -> Result:
    began = time.perf_counter()
    result: Result
    try:
        earlier = None
        if job.parent is not None and (path := checkpoint_path(folder, job.parent)).exists():
            earlier = pickle.loads(path.read_bytes())
        result, checkpoint = _work(folder).run(job, earlier)
        if checkpoint is not None and not job.last:
            checkpoint_path(folder, job.number).write_bytes(cloudpickle.dumps(checkpoint))
    except BaseException as error:
        result = Result(error=describe_error(error))
    return replace(result, seconds=time.perf_counter() - began)


def call(folder: Path, method: str, *arguments: Any) -> tuple[Any, str | None]:
    """A method's answer or its error, as text because a user's exception may not unpickle."""
    try:
        return getattr(_work(folder), method)(*arguments), None
    except BaseException as error:
        return None, describe_error(error)


def describe_error(error: BaseException) -> str:
    """The error's message, then a blank line and where it came from."""
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-6))
    return f"{type(error).__name__}: {str(error).strip()}\n\n{frames}"
