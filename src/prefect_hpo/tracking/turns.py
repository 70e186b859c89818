"""Lets one run of a study go at a time, whatever started it. No dead run keeps its turn.

On one machine a file lock decides, which ends however its process dies. Between machines, claims
in MLflow do: it is the one service that all runs of a study share. Prefect's concurrency limits
would miss a cron job that has no Prefect server, and lose a slot for good if the server restarts
while a run dies.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout
from mlflow import MlflowClient

from prefect_hpo.study.home import home
from prefect_hpo.tracking.outages import unless_down
from prefect_hpo.tracking.store import connect, ensure_experiment, find_experiment, is_embedded

CLAIM_PREFIX = "hpo.turn."
RENEWAL_SECONDS = 15.0
EXPIRY_SECONDS = 90.0
RETRY_SECONDS = 3.0


@contextmanager
def own_turn(name: str, on_wait: Callable[[], None], *, yields: bool = False) -> Iterator[bool]:
    """Waits for the turn, and gives True.

    With `yields`, gives False at once if another run on this machine is already waiting, so that
    runs do not pile up behind a long search.
    """
    with ExitStack() as held:
        with ExitStack() as queue:
            is_next = _take(queue, _lock(name, "next"), None if yields else on_wait)
            if is_next:
                _take(held, _lock(name, "turn"), on_wait)
                if not is_embedded():
                    # In an outage the lock must do. The gate reads the alias again before a move.
                    claim = claimed(client := connect(), name, on_wait, _next_claim(name))
                    unless_down(client, lambda: held.enter_context(claim), None)
        yield is_next


def _next_claim(name: str) -> tuple[str, str]:
    """This home's last claim, which is dead now that its lock was free, and a key for the next."""
    (note := home("locks") / f"turn-{name}.claim").touch()
    last, own = note.read_text(), CLAIM_PREFIX + uuid.uuid4().hex
    note.write_text(own)
    return last, own


def is_under_way(client: MlflowClient, name: str) -> bool:
    with ExitStack() as probe:
        if not _take(probe, _lock(name, "turn"), None):
            return True
    experiment = find_experiment(client, name)
    return experiment is not None and any(_claims(experiment.tags).values())


def _lock(name: str, role: str) -> FileLock:
    return FileLock(home("locks") / f"{role}-{name}.lock", thread_local=False)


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


def _claims(tags: dict[str, str]) -> dict[str, bool]:
    """Each claim among an experiment's tags, and whether it is alive."""
    return {
        key: time.time() - float(renewed) < EXPIRY_SECONDS
        for key, renewed in tags.items()
        if key.startswith(CLAIM_PREFIX)
    }


@contextmanager
def claimed(
    client: MlflowClient, name: str, on_wait: Callable[[], None], keys: tuple[str, str] = ("", "")
) -> Iterator[None]:
    """MLflow has no compare-and-set, so a run writes its claim and then looks for others.

    Of two that write at once, at least one sees the other, and withdraws for a random while.
    """
    dead, own = keys[0], keys[1] or CLAIM_PREFIX + uuid.uuid4().hex
    experiment = ensure_experiment(client, name)
    ended = threading.Event()

    def renew() -> None:
        client.set_experiment_tag(experiment, own, time.time())

    def withdraw(key: str) -> None:
        with suppress(Exception):  # It expires by itself.
            client.delete_experiment_tag(experiment, key)

    def keep_renewing() -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with suppress(Exception):
                renew()
        withdraw(own)

    def has_rival() -> bool:
        claims = _claims(client.get_experiment(experiment).tags)
        claims |= dict.fromkeys(claims.keys() & {dead}, False)
        for key in (key for key, is_alive in claims.items() if not is_alive):
            withdraw(key)
        return any(is_alive for key, is_alive in claims.items() if key != own)

    while True:
        if not has_rival():
            renew()
            if not has_rival():
                break
            withdraw(own)
        on_wait()
        time.sleep(RETRY_SECONDS * random.SystemRandom().uniform(0.5, 1.5))
    renewer = threading.Thread(target=keep_renewing, name="turn-renewer", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join(RENEWAL_SECONDS)
