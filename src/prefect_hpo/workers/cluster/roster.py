"""Follows the cluster's workers as they come and go, and hands out their idle slots."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.workers.cluster.connection import connect
from prefect_hpo.workers.cluster.member import (
    ANSWER_SECONDS,
    POLL_SECONDS,
    Member,
    WorkerLostError,
    WorkerUnfitError,
)

SILENT_SCHEDULER_SECONDS = 60.0
EMPTY_CLUSTER_SECONDS = 600.0
log = logging.getLogger(__name__)


class Roster:
    """Every worker gets `files`, until they have `most` slots between them."""

    def __init__(
        self, address: str, files: Sequence[Path], most: int | None, memory: int | None
    ) -> None:
        self.address, self._files, self._most, self._memory = address, files, most, memory
        self._client = connect(address)
        self._changed = threading.Condition()
        self._members: dict[str, Member] = {}
        self._ready: set[Member] = set()
        self._idle: deque[Member] = deque()
        self._refused: dict[str, str] = {}
        self._empty_since: float | None = None
        self._failure: tuple[type[Exception], str] | None = None
        threading.Thread(target=self._follow, name="dask-roster", daemon=True).start()

    @property
    def capacity(self) -> int:
        with self._changed:
            return sum(member.slots for member in self._ready)

    def take(self) -> Member | None:
        """A worker with an idle slot, or `None` after a moment without one."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_idle() or self._failure, POLL_SECONDS)
            self.require_open()
            return self._idle.popleft() if self._has_idle() else None

    def _has_idle(self) -> bool:
        return bool(self._idle) and self._client.status == "running"

    def require_open(self) -> None:
        if self._failure is not None:
            kind, message = self._failure
            raise kind(message)

    def give_back(self, member: Member) -> None:
        with self._changed:
            if not member.is_lost:
                self._idle.append(member)
                self._changed.notify()

    def drop(self, member: Member) -> None:
        """If the worker is still in the cluster, it will be admitted afresh."""
        with self._changed:
            member.dismiss()
            self._ready.discard(member)
            self._idle = deque(each for each in self._idle if each is not member)
            if self._members.get(member.address) is member:
                del self._members[member.address]

    def close(self) -> None:
        self._fail(SearchError, "The workers were stopped.")
        with suppress(Exception):  # Once the connection ends, however it does, Dask cleans up.
            self._client.close(timeout=ANSWER_SECONDS)

    def _fail(self, kind: type[Exception], message: str) -> None:
        with self._changed:
            self._failure = self._failure or (kind, message)
            for member in list(self._members.values()):
                self.drop(member)
            self._changed.notify_all()

    def _follow(self) -> None:
        answered = time.monotonic()
        while self._failure is None:
            try:
                threads = self._client.nthreads(callback_timeout=SILENT_SCHEDULER_SECONDS)
            except Exception:
                is_silent = time.monotonic() - answered >= SILENT_SCHEDULER_SECONDS
                if is_silent or self._client.status == "closed":
                    self._fail(
                        SearchError,
                        f"The Dask scheduler at {self.address} stopped answering. Every finished "
                        "trial is saved: `resume` continues, with --cluster if it has moved.",
                    )
            else:
                answered = time.monotonic()
                with self._changed:
                    self._update(threads)
                    self._require_workers(threads)
            time.sleep(POLL_SECONDS)

    def _update(self, threads: dict[str, int]) -> None:
        for address in self._members.keys() - threads.keys():
            log.warning("The Dask worker %s has left. Its jobs run again elsewhere.", address)
            self.drop(self._members[address])
        self._refused = {key: why for key, why in self._refused.items() if key in threads}
        for address in sorted(threads.keys() - self._members.keys() - self._refused.keys()):
            slots = threads[address]
            if self._most is not None:
                slots = min(slots, self._most - sum(m.slots for m in self._members.values()))
            if slots > 0 and self._failure is None:
                self._members[address] = member = Member(self._client, address, slots)
                threading.Thread(target=self._admit, args=[member], daemon=True).start()

    def _require_workers(self, threads: dict[str, int]) -> None:
        if threads:
            self._empty_since = None
            if len(self._refused) == len(threads):
                address, reason = min(self._refused.items())
                self._fail(
                    InputError,
                    f"No worker of the Dask cluster can run this search: {address} {reason}. "
                    "Give the workers the packages and versions of this machine.",
                )
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            log.warning("The Dask cluster at %s has no workers. Waiting for one.", self.address)
        elif time.monotonic() - self._empty_since > EMPTY_CLUSTER_SECONDS:
            self._fail(
                SearchError,
                f"The Dask cluster at {self.address} has had no workers for "
                f"{EMPTY_CLUSTER_SECONDS:g} s. Start some, then resume or start again.",
            )

    def _admit(self, member: Member) -> None:
        try:
            member.admit(self._files, self._memory)
        except WorkerLostError:
            self.drop(member)
        except Exception as error:
            is_worded = isinstance(error, WorkerUnfitError)
            reason = str(error) if is_worded else f"failed to start ({str(error).rstrip('.')})"
            with self._changed:
                if not member.is_lost:
                    log.warning("The Dask worker %s is not used: it %s.", member.address, reason)
                    self._refused[member.address] = reason
                self.drop(member)
        else:
            with self._changed:
                if not member.is_lost:
                    self._ready.add(member)
                    self._idle.extend([member] * member.slots)
                    self._changed.notify(member.slots)
