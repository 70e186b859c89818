"""Writes a search to MLflow in the background: a parent run, and a child run for each trial."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from mlflow.entities import Dataset, DatasetInput, Metric, Run

from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking import history, trial_runs
from prefect_hpo.tracking.heartbeat import Heartbeat
from prefect_hpo.tracking.journal import Journal
from prefect_hpo.tracking.store import Client, all_runs, ensure_experiment, public_uri
from prefect_hpo.tracking.trial_runs import TrialWriter, as_params, as_tags, milliseconds

RECORD_FORMAT = 1
PASS_SECONDS = 0.2
RETRY_SECONDS = 3.0
PARTING_SECONDS = 3.0
NOTE_SECONDS = 15.0
MOST_TIME_COPYING = 0.05


class RunWriter:
    """Writes the ledger to MLflow from a thread, and so never holds up a search.

    After a failed call, which may have taken effect, it looks up what MLflow has before writing.
    `tags` say who holds the search. `on_open` is called with the parent run's id, once it has one.
    """

    def __init__(
        self,
        client: Client,
        journal: Journal,
        ledger: Ledger,
        tags: Mapping[str, str],
        on_open: Callable[[str], None] = lambda run_id: None,
    ) -> None:
        self.client, self.header, self.ledger = client, journal.header, ledger
        self.experiment_id = ""
        self.run_id = ""
        self.flow_run_id = tags.get(Tag.FLOW_RUN)
        self.tracking_uri = public_uri(client)
        self.trials = TrialWriter(client, self.header, ledger)
        self._journal, self._tags, self._on_open = journal.path, tags, on_open
        self._closed_before = len(ledger.closed)
        self._in_doubt = True
        self._is_open = False
        self._next_note = self._next_copy = 0.0
        self._copied_size = 0
        self._writing = threading.Lock()
        self._stop = threading.Event()
        self._heartbeat = Heartbeat(self._beat)
        threading.Thread(target=self._follow, name="mlflow-writer", daemon=True).start()

    def _beat(self, now: float) -> None:
        if self._is_open:
            self.annotate(tags={Tag.ALIVE: now})

    def _follow(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            try:
                with self._writing:
                    self._write_new(self._stop.is_set)
                pause = PASS_SECONDS
            except Exception:
                pause = RETRY_SECONDS  # `catch_up` reports a failure that lasts.

    def catch_up(self) -> None:
        """Write whatever the background thread has not, or raise MLflow's error."""
        with self._writing:
            self._write_new(lambda: False)
            self._copy_journal()
            search = self.header.search_id
            history.discard_open_runs(self.client, self.experiment_id, search, self.run_id)

    def _write_new(self, must_stop: Callable[[], bool]) -> None:
        if must_stop():
            return
        was_in_doubt, self._in_doubt = self._in_doubt, True
        try:
            if was_in_doubt:
                self._recover()
            self._note_progress()
            while self.trials.is_behind and not must_stop():
                self.trials.write_next()
                self._note_progress()
            self._in_doubt = False
        finally:
            self.client.note_state(is_up=not self._in_doubt)

    def _recover(self) -> None:
        self.experiment_id = ensure_experiment(self.client, self.header.name)
        parent = self._find_parent() or self._create_parent()
        self.run_id, tags = parent.info.run_id, parent.data.tags
        known = self.trials.written
        if not self._is_open and tags[Tag.HOLDER] == self._tags[Tag.HOLDER]:
            known = min(int(tags.get(Tag.LOGGED, 0)), self._closed_before)
        self._describe_search({**self._tags, Tag.ALIVE: time.time(), Tag.LOGGED: known})
        if Tag.DIED in tags:
            self.client.delete_tag(self.run_id, Tag.DIED)
        if parent.info.status != "RUNNING":
            self.client.update_run(self.run_id, "RUNNING")
        self.trials.look_up(self.experiment_id, self.run_id, known)
        if not self._is_open:
            self._is_open = True
            self._on_open(self.run_id)

    def _find_parent(self) -> Run | None:
        """The search's run: if a lost reply doubled it, the one that was written to."""
        where = f"tags.`{Tag.SEARCH}` = '{self.header.search_id}' and tags.`{Tag.HOLDER}` != ''"
        runs = all_runs(self.client, self.experiment_id, where)
        return max(runs, key=lambda run: len(run.data.params), default=None)

    def _create_parent(self) -> Run:
        header = self.header
        moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(header.started))
        tags = {
            Tag.SEARCH: header.search_id,
            Tag.KIND: header.kind,
            Tag.FORMAT: RECORD_FORMAT,
            Tag.IDENTITY: "sure" if header.identity_is_sure else "assumed",
            Tag.STARTED_IN: header.started_in,
            Tag.ALIVE: time.time(),
            **self._tags,
        }
        text, name = {t.key: t.value for t in as_tags(tags)}, f"{header.strategy['name']} {moment}"
        return self.client.create_run(self.experiment_id, milliseconds(header, 0), text, name)

    def _describe_search(self, tags: Mapping[str, object]) -> None:
        header, data = self.header, self.header.data
        settings = {
            "strategy": header.strategy["name"],
            **{f"strategy.{k}": v for k, v in header.strategy.items() if k != "name"},
            **header.model_dump(include={"metric", "seed", "folds"}),
            **({"model": ", ".join(header.models)} if header.models else {}),
            **({f"data.{k}": v for k, v in data if k != "identity_columns"} if data else {}),
        }
        versions = {Tag.PACKAGE_PREFIX + k: v for k, v in header.versions.items()}
        self.annotate(params=settings, tags={**versions, **tags})
        if data is not None:
            dataset = Dataset(header.name, data.fingerprint, "code", "{}")
            self.client.log_inputs(self.run_id, [DatasetInput(dataset)])

    def _note_progress(self) -> None:
        """Leave what another machine needs to take the search over."""
        if (now := time.monotonic()) < self._next_note:
            return
        self.annotate(tags={Tag.LOGGED: self.trials.written})
        if now >= self._next_copy:
            self._copy_journal()
            self._next_copy = now + (time.monotonic() - now) / MOST_TIME_COPYING
        self._next_note = now + NOTE_SECONDS

    def _copy_journal(self) -> None:
        if (size := self._journal.stat().st_size) != self._copied_size:
            history.upload_journal(self.client, self.run_id, self._journal)
            self._copied_size = size

    def annotate(
        self,
        metrics: Mapping[str, float | None] | None = None,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Add to the parent run, once `catch_up` has returned."""
        now = int(time.time() * 1000)
        points = [Metric(k, v, now, 0) for k, v in (metrics or {}).items() if v is not None]
        self.client.log_batch(self.run_id, points, as_params(params or {}), as_tags(tags or {}))

    def name_winner(self, trial: int, params: Mapping[str, object]) -> None:
        best = {f"best.{name}": value for name, value in params.items()}
        self.annotate(params=best, tags={Tag.BEST_TRIAL: trial})
        self.tag_trial(trial, Tag.BEST, "true")

    def tag_trial(self, trial: int, key: str, value: str) -> None:
        self.client.set_tag(self.trials.run_id(trial), key, value)

    def close(self, summary: str, findings: Mapping[str, str]) -> None:
        self._stop.set()
        self._heartbeat.stop()
        self.catch_up()
        for title, text in findings.items():
            self.client.log_text(self.run_id, text, f"findings/{trial_runs.safe_key(title)}.md")
        self._end("FINISHED", summary, {})

    def give_up(self, status: str, summary: str, tags: Mapping[str, object]) -> None:
        """Close the run of a search that did not finish, unless that means waiting for MLflow.

        A search that was told to stop leaves a long backlog of trials for `resume` to write.
        """
        self._stop.set()
        self._heartbeat.stop()
        if self.client.seems_down or not self._writing.acquire(timeout=PARTING_SECONDS * 3):
            return
        deadline = time.monotonic() + (PARTING_SECONDS if status == "KILLED" else math.inf)
        with suppress(Exception):  # The study's next run closes it.
            self._write_new(lambda: time.monotonic() > deadline)
            self._copy_journal()
            self._end(status, summary, tags)
        self._writing.release()

    def _end(self, status: str, summary: str, tags: Mapping[str, object]) -> None:
        counts = {f"trials_{state}": count for state, count in self.ledger.counts.items()}
        ending = {Tag.NOTE: summary, Tag.STOPPED_BY: self.ledger.end_reason}
        self.annotate(counts, tags={**ending, Tag.LOGGED: self.trials.written, **tags})
        self.client.set_terminated(self.run_id, status)
