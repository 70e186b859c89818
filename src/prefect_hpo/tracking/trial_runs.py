"""What one trial's MLflow run holds."""

import json
import re
from collections.abc import Mapping
from statistics import pstdev

from mlflow.entities import Metric, Param, RunTag

from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking.journal import Header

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
