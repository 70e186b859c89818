"""A study's lock, which lets one run go at a time, whatever started it. No dead run keeps it.

On one machine a file lock decides. Between machines, claims in MLflow do: it is the one service
that all runs of a study share. Prefect's concurrency limits would miss a cron job that has no
Prefect server, and lose a slot for good if the server restarts while a run dies.
"""

import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from filelock import FileLock, Timeout
from mlflow import MlflowClient

from prefect_hpo.core.home import file_lock, home, is_held
from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking import store
from prefect_hpo.tracking.heartbeat import BEAT_SECONDS, Heartbeat, is_beating

RETRY_SECONDS = 3.0


@contextmanager
def study_lock(
    name: str,
    client: Callable[[], store.Client],
    on_wait: Callable[[], None],
    *,
    yields: bool = False,
) -> Iterator[bool]:
    """Wait for the study's lock, and give True.

    With `yields`, give False at once if another run on this machine is already waiting, so that
    runs do not pile up behind a long search.
    """
    with ExitStack() as held:
        with ExitStack() as queue:
            is_next = _take(queue, waiting_lock(name), None if yields else on_wait)
            if is_next:
                _take(held, running_lock(name), on_wait)
                if not store.is_embedded():
                    # In an outage the file must do. The gate reads the alias again before a move.
                    claim = claimed(client(), name, on_wait, _next_claim(name))
                    store.unless_down(client(), lambda: held.enter_context(claim), None)
        yield is_next


def is_under_way(client: MlflowClient, name: str) -> bool:
    """Whether a live run holds the study's lock, here or on another machine."""
    if is_held(running_lock(name).lock_file):
        return True
    experiment = store.find_experiment(client, name)
    return experiment is not None and any(_claims(experiment.tags).values())


def running_lock(name: str) -> FileLock:
    return file_lock(f"turn-{name}")


def waiting_lock(name: str) -> FileLock:
    return file_lock(f"next-{name}")


def _take(held: ExitStack, lock: FileLock, on_wait: Callable[[], None] | None) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if on_wait is None:
            return False
        on_wait()
        lock.acquire()
    held.callback(lock.release)
    return True


def _next_claim(name: str) -> tuple[str, str]:
    """This home's last claim, which is dead now that its lock was free, and a key for the next."""
    note = home("locks") / f"turn-{name}.claim"
    note.touch()
    last, own = note.read_text(), Tag.CLAIM_PREFIX + uuid.uuid4().hex
    note.write_text(own)
    return last, own


def _claims(tags: dict[str, str]) -> dict[str, bool]:
    """Each claim among an experiment's tags, and whether it is alive."""
    return {key: is_beating(at) for key, at in tags.items() if key.startswith(Tag.CLAIM_PREFIX)}


@contextmanager
def claimed(
    client: MlflowClient, name: str, on_wait: Callable[[], None], keys: tuple[str, str] = ("", "")
) -> Iterator[None]:
    """Hold the study's one claim in MLflow. `keys` are one known to be dead, and this one's own.

    MLflow has no compare-and-set, so a run writes its claim and then looks for others. Of two
    that write at once, at least one sees the other, and withdraws for a random while.
    """
    dead, own = keys[0], keys[1] or Tag.CLAIM_PREFIX + uuid.uuid4().hex
    experiment = store.ensure_experiment(client, name)
    write = partial(client.set_experiment_tag, experiment, own)

    def withdraw(key: str = own) -> None:
        with suppress(Exception):  # It expires by itself.
            client.delete_experiment_tag(experiment, key)

    def has_rival() -> bool:
        claims = _claims(client.get_experiment(experiment).tags)
        claims |= dict.fromkeys(claims.keys() & {dead}, False)
        for key in (key for key, is_alive in claims.items() if not is_alive):
            withdraw(key)
        return any(is_alive for key, is_alive in claims.items() if key != own)

    while True:
        if not has_rival():
            write(time.time())
            if not has_rival():
                break
            withdraw()
        on_wait()
        time.sleep(RETRY_SECONDS * random.SystemRandom().uniform(0.5, 1.5))
    heartbeat = Heartbeat(write, withdraw)
    try:
        yield
    finally:
        heartbeat.stop(wait=BEAT_SECONDS)
