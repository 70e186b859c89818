"""A trial's MLflow run: what it holds, and how it is written once despite interruptions."""

import json
import re
from collections.abc import Mapping
from statistics import pstdev

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking import trial_runs
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.store import all_runs, discard

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
LONGEST_KEY = 240
LONGEST_PARAM = 6000
LONGEST_TAG = 8000


def safe_key(name: str) -> str:
    """The name within the characters and length that MLflow allows."""
    return re.sub(r"[^\w. -]|^\.+", "_", name)[:LONGEST_KEY] or "_"


def as_params(values: Mapping[str, object]) -> list[Param]:
    """Values as parameters, cut to fit MLflow. The journal keeps them exactly."""
    params: dict[str, str] = {}
    for name, value in values.items():
        key = safe_key(name)
        params[f"{key}_{len(params)}" if key in params else key] = str(value)[:LONGEST_PARAM]
    return [Param(key, value) for key, value in params.items()]


def as_tags(values: Mapping[str, object]) -> list[RunTag]:
    return [RunTag(k, str(v)[:LONGEST_TAG]) for k, v in values.items() if v is not None]


def score_key(header: Header) -> str:
    return "score" if header.sign < 0 else "value"


def milliseconds(header: Header, at: float) -> int:
    return int((header.started + at) * 1000)


def trial_tags(trial: Trial) -> list[RunTag]:
    exact = json.dumps(trial.params)
    return as_tags(
        {
            Tag.STATE: trial.state,
            Tag.PARAMS: exact if len(exact) <= LONGEST_TAG else None,
            Tag.ERROR: trial.error,
        }
    )


def trial_metrics(header: Header, ledger: Ledger, trial: Trial) -> list[Metric]:
    """A trial's metrics. Only a complete one has a score, so that sorting by it is fair."""
    key, sign = score_key(header), header.sign
    points: list[tuple[str, float, int]] = [("seconds", trial.seconds, 0)]
    if trial.scored:
        job, result = trial.scored[-1]
        folds = trial.full_losses or dict(enumerate(result.fold_losses))
        curve = dict(result.curve)
        if header.resource.high > 1:
            curve = {job.budget: each.loss or 0.0 for job, each in trial.scored}
            points.append(("budget", job.budget, 0))
        points += [("curve", sign * loss, step) for step, loss in curve.items()]
        points += [(safe_key(name), value, 0) for name, value in result.measures.items()]
        if header.folds > 1 or len(folds) > 1:
            points += [(f"fold_{key}", sign * loss, fold) for fold, loss in folds.items()]
    if trial.state == "complete":
        outcome = ledger.result_of(trial)
        points.append((key, sign * (outcome.loss or 0.0), 0))
        if header.folds > 1:
            points.append((f"{key}_std", pstdev(outcome.fold_losses), 0))
    return [Metric(k, value, milliseconds(header, trial.ended), step) for k, value, step in points]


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
        losses = map(self._loss, done.values())
        self._best = min((loss for loss in losses if loss is not None), default=None)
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
