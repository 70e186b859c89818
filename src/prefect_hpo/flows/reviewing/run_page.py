"""Shows a running search on Prefect's run page: a progress bar, and the leaderboard."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.runtime import flow_run

from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.study.text import artifact_key, escape
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.report.standings import Standings

UPDATE_SECONDS = 3.0
PAUSE_PER_SECOND_OF_WORK = 50
LONGEST_LAST_UPDATE_SECONDS = 5.0
LEADERS = 10


def planned_trials(search: Search) -> int | None:
    """The trial budget, or the size of a grid or list if that is less."""
    counts = search.problem.trials, getattr(search.strategy.sampler, "size", None)
    planned = min(filter(None, counts), default=None)
    return planned and max(planned, len(search.ledger.trials))


def percent_done(search: Search) -> float:
    """By the limit that is nearest its end. Only a search that has ended is at 100."""
    if search.ledger.end_reason is not None:
        return 100.0
    by_trials = len(search.ledger.closed) / (planned_trials(search) or math.inf)
    by_time = search.elapsed / (search.limits.timeout or math.inf)
    return min(round(100 * max(by_trials, by_time), 1), 99.0)


class RunPage:
    """Updates two artifacts in place, from a thread, so a slow server never holds up a search."""

    def __init__(self, search: Search, header: Header, status: Callable[[], str]) -> None:
        self._search, self._header, self._status = search, header, status
        self._flow_run_id = flow_run.get_id()
        self._artifacts: dict[str, UUID] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._follow], daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(LONGEST_LAST_UPDATE_SECONDS)

    def _follow(self) -> None:
        is_last, pause = self._flow_run_id is None, UPDATE_SECONDS
        while not is_last:
            is_last, began = self._stop.wait(pause), time.thread_time()
            # The next update may get through, and the search loses nothing if none does.
            with suppress(Exception), get_client(sync_client=True) as client:
                self._update(client)
            pause = max(UPDATE_SECONDS, PAUSE_PER_SECOND_OF_WORK * (time.thread_time() - began))

    def _update(self, client: SyncPrefectClient) -> None:
        status, percent = escape(self._status()), percent_done(self._search)
        # A search that ends before the first update needs no bar.
        if percent < 100 or self._artifacts:
            self._show(client, "progress", "progress", percent, status)
        ledger = copy(self._search.ledger)
        ledger.trials = dict(ledger.trials)  # The search adds to its own meanwhile.
        if (leaders := Standings(self._header, ledger).leaderboard(LEADERS)).rows:
            self._show(client, "leaderboard", "markdown", leaders.as_markdown(), status)

    def _show(
        self, client: SyncPrefectClient, what: str, kind: str, data: float | str, status: str
    ) -> None:
        if what in self._artifacts:
            update = ArtifactUpdate(data=data, description=status)
            client.update_artifact(self._artifacts[what], update)
            return
        created = ArtifactCreate(
            key=artifact_key(self._header.name, what),
            type=kind,
            data=data,
            description=status,
            flow_run_id=UUID(self._flow_run_id),
        )
        self._artifacts[what] = client.create_artifact(created).id
