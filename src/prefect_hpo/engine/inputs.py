"""All that planning reads from outside the study: tables, history, code and the cores."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import pandas as pd
from mlflow.exceptions import MlflowException

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.home import home
from prefect_hpo.core.tags import Tag
from prefect_hpo.data.reading import read_source
from prefect_hpo.data.tables.conversion import Spellings
from prefect_hpo.engine.fingerprint import setting_digests
from prefect_hpo.registry.stored import RegistryShelf, Shelf
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.study.schema import DataSpec, SearchSettings
from prefect_hpo.study.sources import ReadOptions
from prefect_hpo.tracking.history import PastSearch, finished_runs, read_search, recent_searches
from prefect_hpo.tracking.journal import JOURNAL_NAME, Header, read_header
from prefect_hpo.tracking.store import Client, unless_down
from prefect_hpo.workers.cluster.connection import thread_count
from prefect_hpo.workers.local_pool import core_count

REMEMBERED_SEARCHES = 5

Value = TypeVar("Value")


class Inputs:
    """Reads each thing once, and keeps it in `saved`, which the snapshot stores.

    Given what a search saved, the same plan is made again without its sources. `client` connects
    on its first call, so that most bad input is refused before MLflow is reached. A retune that
    `is_forced` searches in full.
    """

    def __init__(
        self,
        study: SearchSettings,
        client: Callable[[], Client],
        secret: Callable[[str], str] | None = None,
        saved: Mapping[str, Any] | None = None,
        *,
        is_forced: bool = False,
    ) -> None:
        self.is_forced = is_forced
        self.study, self.client, self._secret = study, client, secret
        self.saved = dict(saved or {})
        if saved is not None:
            self.history = []  # The journal has what it gave.

    def once(self, name: str, read: Callable[[], Value]) -> Value:
        """What was saved under this name, or else what `read` gives, which must be plain data."""
        if name not in self.saved:
            self.saved[name] = read()
        return cast(Value, self.saved[name])

    def rows(
        self,
        source: Any,
        options: ReadOptions,
        as_text: Collection[str],
        as_plain: Collection[str] = (),
    ) -> pd.DataFrame:
        """The source's table. How it spelled its columns is then in `spellings`."""
        if "rows" not in self.saved:
            folder, code = self.study.folder, self.study.code
            read = partial(read_source, folder=folder, secret=self._secret, code=code)
            found = read(source, options, as_text=as_text, as_plain=as_plain)
            self.saved["rows"], self.saved["spellings"] = found
        return self.saved["rows"]

    @property
    def spellings(self) -> Spellings:
        return cast(Spellings, self.saved.get("spellings", {}))

    def table(self, data: DataSpec) -> pd.DataFrame:
        as_text = [*data.drop, *filter(None, [data.id])]
        return self.rows(data.source, data.read, as_text, [data.group] if data.group else [])

    def fingerprint(self, study: SearchSettings) -> dict[str, str]:
        return self.once("fingerprint", partial(setting_digests, study))

    def cores(self) -> int:
        """How many fits could run at once, here or on the study's cluster."""
        cluster = self.study.cluster
        return self.once("cores", lambda: (thread_count(cluster) or 1) if cluster else core_count())

    @cached_property
    def history(self) -> list[PastSearch]:
        """The study's latest searches, newest first."""
        study, client = self.study, self.client()
        most = REMEMBERED_SEARCHES if study.warm_start else 1
        read = partial(recent_searches, client, study.name, study.kind, most)
        return unless_down(client, read, [])

    @cached_property
    def shelf(self) -> Shelf:
        """The study's registered versions."""
        return RegistryShelf(Registry(self.client(), self.study.name))

    def champion_first(self) -> list[PastSearch]:
        """The latest searches, led by the champion's, however old that is."""
        return self.history and unless_down(self.client(), self._champion_first, self.history)

    def _champion_first(self) -> list[PastSearch]:
        client, searches = self.client(), self.history
        champion = Registry(client, self.study.name).aliased(CHAMPION)
        if champion is None or Tag.DECISION not in champion.tags:
            return searches
        run_id = str(champion.tags.get(Tag.RECIPE_RUN, champion.run_id))
        found = [each for each in searches if each.run.info.run_id == run_id]
        if not found:
            with suppress(MlflowException):
                search = read_search(client, client.get_run(run_id))
                found = [search] if search and Tag.BEST_TRIAL in search.run.data.tags else []
        return [*found, *(each for each in searches if each.run.info.run_id != run_id)]

    def earlier_identity(self) -> dict[str, Any]:
        """The `columns` that identified the study's rows so far, and whether that `is_sure`.

        Later searches pass over those that were not, so that no outage changes them for good.
        """
        headers = [search.header for search in self.history]
        sure: list[Header] | None = [each for each in headers if each.identity_is_sure]
        if not sure:
            sure = unless_down(self.client(), self._last_sure, None)
        ranked = [*(self._local_headers() if sure is None else sure), *headers]
        columns = next((each.data.identity_columns for each in ranked if each.data), [])
        return {"columns": columns, "is_sure": sure is not None}

    def _last_sure(self) -> list[Header] | None:
        client, where = self.client(), f" and tags.`{Tag.IDENTITY}` = 'sure'"
        runs = finished_runs(client, self.study.name, self.study.kind, 1, where)
        searches = [read_search(client, run) for run in runs]
        return None if None in searches else [search.header for search in searches if search]

    def _local_headers(self) -> list[Header]:
        """The headers of this machine's searches, the sure ones first and then the newest."""
        headers = []
        for path in (home("searches") / self.study.name).glob(f"*/{JOURNAL_NAME}"):
            with suppress(OSError, SearchError), path.open("rb") as journal:
                headers.append(read_header(journal.readline()))
        return sorted(headers, key=lambda each: (not each.identity_is_sure, -each.started))
