"""Writes each closed trial to MLflow once, however often writing is cut off."""

from mlflow import MlflowClient
from mlflow.entities import Run

from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking import trial_runs
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.parents import discard
from prefect_hpo.tracking.store import all_runs
from prefect_hpo.tracking.trial_runs import as_params, milliseconds


class TrialWriter:
    """Writes trials in the order that they closed, so that one count says how far it is."""

    def __init__(self, client: MlflowClient, header: Header, ledger: Ledger) -> None:
        self._client, self._header, self._ledger = client, header, ledger
        self.written = 0
        self._run_ids: dict[int, str] = {}
        self._whole: set[int] = set()
        self._best: float | None = None
        self._experiment = self._parent = ""

    @property
    def is_behind(self) -> bool:
        return self.written < len(self._ledger.closed)

    def look_up(self, experiment_id: str, parent: str, known: int) -> None:
        """Learn what MLflow holds beyond the first `known` trials, which are not read again."""
        self._experiment, self._parent = experiment_id, parent
        ledger = self._ledger
        self.written = min(known, len(ledger.closed))
        done = {trial.number: trial for trial in ledger.closed[: self.written]}
        self._best = min(
            (x for t in done.values() if (x := self._loss(t)) is not None), default=None
        )
        trials = list(ledger.trials.values())
        doubtful = [trial for trial in trials if trial.number not in done] or trials[-1:]
        since = milliseconds(self._header, min((each.started for each in doubtful), default=0))
        self._run_ids = {n: run_id for n, run_id in self._run_ids.items() if n in done}
        self._whole = set()
        runs = self._search(f"attributes.start_time >= {since}")
        for run in sorted(runs, key=lambda run: run.info.status == "RUNNING"):
            number, run_id = int(run.data.tags[Tag.TRIAL]), run.info.run_id
            if not self._is_borne_out(run) or self._run_ids.setdefault(number, run_id) != run_id:
                discard(self._client, run)
            elif run.info.status != "RUNNING":
                self._whole.add(number)

    def _search(self, where: str) -> list[Run]:
        of_parent = f"tags.`{Tag.PARENT}` = '{self._parent}' and {where}"
        return list(all_runs(self._client, self._experiment, of_parent))

    def _is_borne_out(self, run: Run) -> bool:
        """Whether the journal has this run's trial. Its copy may end before the last runs."""
        trial = self._ledger.trials.get(int(run.data.tags[Tag.TRIAL]))
        if trial is None or trial.state == "open":
            return False
        return (
            self._tags(trial).items() <= run.data.tags.items()
            and run.info.start_time == milliseconds(self._header, trial.started)
            and run.info.end_time in (None, 0, milliseconds(self._header, trial.ended))
        )

    def _tags(self, trial: Trial) -> dict[str, str]:
        return {
            Tag.SEARCH: self._header.search_id,
            Tag.PARENT: self._parent,
            Tag.TRIAL: str(trial.number),
            **{tag.key: tag.value for tag in trial_runs.trial_tags(trial)},
        }

    def _loss(self, trial: Trial) -> float | None:
        return self._ledger.result_of(trial).loss if trial.state == "complete" else None

    def write_next(self) -> None:
        trial = self._ledger.closed[self.written]
        loss = self._loss(trial)
        is_best = loss is not None and (self._best is None or loss < self._best)
        if trial.number not in self._whole:
            self._write(trial, loss if is_best else None)
        self._best = loss if is_best else self._best
        self.written += 1

    def _write(self, trial: Trial, new_best: float | None) -> None:
        client, header = self._client, self._header
        started, ended = milliseconds(header, trial.started), milliseconds(header, trial.ended)
        if trial.number not in self._run_ids:
            # Tags cost less here than in the batch.
            run = client.create_run(
                self._experiment, started, self._tags(trial), f"trial {trial.number}"
            )
            self._run_ids[trial.number] = run.info.run_id
        run_id = self._run_ids[trial.number]
        metrics = trial_runs.trial_metrics(header, self._ledger, trial)
        client.log_batch(run_id, metrics, as_params(trial.params))
        if new_best is not None:
            score = header.sign * new_best
            client.log_metric(self._parent, "best_so_far", score, ended, self.written)
        client.set_terminated(run_id, trial_runs.STATUS[trial.state], ended)

    def run_id(self, trial: int) -> str:
        """The run of a trial that has been written, by this process or an earlier one."""
        if trial not in self._run_ids:
            for run in self._search(f"tags.`{Tag.TRIAL}` = '{trial}'"):
                self._run_ids[trial] = run.info.run_id
        return self._run_ids[trial]
