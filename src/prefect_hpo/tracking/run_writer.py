"""Writes a search to MLflow in the background: a parent run, and a child run for each trial."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Run

from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.ledger import Ledger, Trial
from prefect_hpo.tracking import trial_runs
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.store import all_runs, ensure_experiment, public_uri
from prefect_hpo.tracking.trial_runs import as_params, as_tags, milliseconds

RECORD_FORMAT = 1
PASS_SECONDS = 0.2
RETRY_SECONDS = 3.0


class RunWriter:
    """Follows the ledger, which the journal's events alone define, and never holds up a search.

    After a failed call, which may have taken effect, it looks up what MLflow has before writing.
    """

    def __init__(
        self, client: MlflowClient, header: Header, ledger: Ledger, flow_run_id: str | None
    ) -> None:
        self.client, self.header, self.ledger = client, header, ledger
        self.experiment_id = ""
        self.run_id = ""
        self.trial_run_ids: dict[int, str] = {}
        self.flow_run_id = flow_run_id
        self.tracking_uri = public_uri(client)
        self._written = 0
        self._best: float | None = None
        self._in_doubt = True
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="mlflow-writer", daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                self._write_new()
            except Exception:
                # `catch_up` tries once more, and reports a failure that lasts.
                self._stop.wait(RETRY_SECONDS)
            self._stop.wait(PASS_SECONDS)

    def catch_up(self) -> None:
        """Stop the background thread, and write whatever it has not."""
        self._stop.set()
        self._thread.join()
        try:
            self._write_new()
        except Exception as error:
            raise SearchError(
                f"MLflow at {self.tracking_uri} cannot be written to "
                f"({type(error).__name__}). The journal holds every trial."
            ) from None

    def _write_new(self) -> None:
        was_in_doubt, self._in_doubt = self._in_doubt, True
        if was_in_doubt:
            self._recover()
        while self._written < len(self.ledger.closed):
            self._write_trial(self.ledger.closed[self._written])
            self._written += 1
        self._in_doubt = False

    def _recover(self) -> None:
        header = self.header
        self.experiment_id = ensure_experiment(self.client, header.name)
        where = f"tags.`hpo.search` = '{header.search_id}'"
        for run in all_runs(self.client, self.experiment_id, where):
            if "hpo.trial" in run.data.tags:
                self.trial_run_ids[int(run.data.tags["hpo.trial"])] = run.info.run_id
            else:
                self.run_id = run.info.run_id
        if not self.run_id:
            moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(header.started))
            tags = {
                "hpo.kind": header.kind,
                "hpo.format": RECORD_FORMAT,
                "hpo.flow_run_id": self.flow_run_id,
            }
            self.run_id = self._create(f"{header.strategy['name']} {moment}", 0, tags).info.run_id
        self._describe_search()

    def _describe_search(self) -> None:
        header, data = self.header, self.header.data
        settings = {
            "strategy": header.strategy["name"],
            **{f"strategy.{k}": v for k, v in header.strategy.items() if k != "name"},
            **header.model_dump(include={"metric", "seed", "folds"}),
            **({"model": ", ".join(header.models)} if header.models else {}),
            **({f"data.{k}": v for k, v in data if k != "identity_columns"} if data else {}),
        }
        versions = as_tags({f"hpo.version.{k}": v for k, v in header.versions.items()})
        self.client.log_batch(self.run_id, params=as_params(settings), tags=versions)
        if data is not None:
            dataset = Dataset(header.name, data.fingerprint, "code", "{}")
            self.client.log_inputs(self.run_id, [DatasetInput(dataset)])

    def _create(self, name: str, at: float, tags: Mapping[str, object]) -> Run:
        text = {t.key: t.value for t in as_tags({"hpo.search": self.header.search_id, **tags})}
        return self.client.create_run(self.experiment_id, milliseconds(self.header, at), text, name)

    def _write_trial(self, trial: Trial) -> None:
        header = self.header
        if trial.number not in self.trial_run_ids:
            tags = {"mlflow.parentRunId": self.run_id, "hpo.trial": trial.number}
            run = self._create(f"trial {trial.number}", trial.started, tags)
            self.trial_run_ids[trial.number] = run.info.run_id
        run_id, ended = self.trial_run_ids[trial.number], milliseconds(header, trial.ended)
        metrics = trial_runs.trial_metrics(header, self.ledger, trial)
        self.client.log_batch(
            run_id, metrics, as_params(trial.params), trial_runs.trial_tags(trial)
        )
        self.client.set_terminated(run_id, trial_runs.STATUS[trial.state], ended)
        loss = self.ledger.outcome(trial).loss if trial.state == "complete" else None
        if loss is not None and (self._best is None or loss < self._best):
            self.client.log_metric(
                self.run_id, "best_so_far", header.sign * loss, ended, self._written
            )
            self._best = loss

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
        self.annotate(params=best, tags={"hpo.best_trial": trial})
        self.client.set_tag(self.trial_run_ids[trial], "hpo.best", "true")

    def close(self, journal: Path, status: str, summary: str, findings: Mapping[str, str]) -> None:
        self.catch_up()
        counts = {f"trials_{state}": count for state, count in self.ledger.counts.items()}
        self.annotate(
            counts, tags={"mlflow.note.content": summary, "hpo.stopped_by": self.ledger.end_reason}
        )
        for title, text in findings.items():
            self.client.log_text(self.run_id, text, f"findings/{trial_runs.safe_key(title)}.md")
        self.client.log_artifact(self.run_id, str(journal))
        self.client.set_terminated(self.run_id, status)
