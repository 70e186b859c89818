"""Shows a running search on Prefect's run page: a progress bar, and the leaderboard."""

import threading
import time
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.runtime import flow_run

from prefect_hpo.core.text import artifact_key, escape
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.report.leaderboard import Leaderboard
from prefect_hpo.report.progress import percent_done, status_line
from prefect_hpo.tracking.journal import Header

UPDATE_SECONDS = 3.0
PAUSE_PER_SECOND_OF_WORK = 50
LONGEST_LAST_UPDATE_SECONDS = 5.0
LEADERS = 10


class RunPage:
    """Updates two artifacts in place, from a thread, so a slow server never holds up a search."""

    def __init__(self, search: Search, header: Header) -> None:
        self._search, self._header = search, header
        self._flow_run_id = flow_run.get_id()
        self._artifacts: dict[str, UUID] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._follow], daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *error: object) -> None:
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
        status = escape(status_line(self._search, self._header))
        percent = percent_done(self._search)
        # A search that ends before the first update needs no bar.
        if percent < 100 or self._artifacts:
            self._show(client, "progress", "progress", percent, status)
        ledger = copy(self._search.ledger)
        ledger.trials = dict(ledger.trials)  # The search adds to its own meanwhile.
        if (leaders := Leaderboard(self._header, ledger).table(LEADERS)).rows:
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
