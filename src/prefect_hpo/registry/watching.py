"""How the served champion does on rows that came after it, by its own record."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer_names

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.text import counted
from prefect_hpo.data.checks.column_signs import LEAST_ROWS, drifted_columns, unusable_columns
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.registry.bootstrap import Bootstrap, independent_units
from prefect_hpo.registry.later_rows import as_dataset, by_label, new_rows, scorable
from prefect_hpo.registry.stored import StoredVersion
from prefect_hpo.registry.table_record import ScoreRecord

State = Literal["sound", "degraded", "cannot_serve", "unknown"]
DEGRADED_STATES = ("degraded", "cannot_serve")
STANDARD_ERRORS = 3.0
LEAST_FALL = 0.1
MOST_STRANGE_SHARE = 0.01
LEAST_LEAD = 0.05
# A champion is checked time and again, so a lead must be surer than in one comparison.
CLEAR_LEAD = 0.999


@dataclass(frozen=True)
class Health:
    """A version's `score` on so many new labelled `rows`, its `record`, and the `floor` of that.

    `drift` describes the inputs that have moved in the `unlabelled` rows.
    """

    version: int
    state: State
    reason: str
    metric: str | None = None
    score: float | None = None
    record: float | None = None
    floor: float | None = None
    rows: int = 0
    unlabelled: int = 0
    drift: list[str] = field(default_factory=list)

    @property
    def rests_on_labels(self) -> bool:
        return self.score is not None or (self.state == "degraded" and not self.drift)

    @property
    def degraded(self) -> bool:
        return self.state in DEGRADED_STATES


@dataclass(frozen=True)
class _Scored:
    predictions: Predictions
    score: float
    record: ScoreRecord

    @property
    def scale(self) -> float:
        """What there is to lose: the lead over a dummy, or the way to a perfect score if less."""
        score = self.record.score
        short_of_perfect = -score if score <= 0 else 1 - score if score <= 1 else math.inf
        return min(abs(score - self.record.dummy), short_of_perfect)

    @property
    def floor(self) -> float:
        record, rows = self.record, len(self.predictions.rows)
        # A holdout without a single error says no more than that they are rare.
        error = max(record.error, abs(record.score - record.dummy) / record.rows)
        noise = STANDARD_ERRORS * error * math.sqrt(1 + record.rows / rows)
        worst = record.score if record.worst is None else min(record.worst, record.score)
        return min(record.score - noise, worst - LEAST_FALL * self.scale)


def check_health(version: StoredVersion, table: pd.DataFrame, scorer: Any = None) -> Health:
    """A version's health on a table's new rows. `scorer` is the study's own, if it has one."""
    number, profile = version.version, version.table.record.profile if version.table else None
    if unusable := unusable_columns(table, version.inputs, profile):
        return cannot_serve(number, " and ".join(each.evidence for each in unusable))
    labelled, unlabelled = by_label(version, new_rows(version, table))
    labelled, strange = scorable(version, labelled)
    if len(strange) > max(MOST_STRANGE_SHARE * len(labelled), 1):
        reason = f"{len(strange):,} new rows have a class that version {number} lacks, such as"
        return Health(number, "degraded", f"{reason} {strange.iloc[0]!r}.", rows=len(strange))
    try:
        scored = _score(version, labelled, scorer)
        features = version.served.predictor.conform(unlabelled)
    except InputError:
        raise
    except Exception as error:
        return cannot_serve(number, f"it fails on the new rows ({type(error).__name__})")
    drift = list(drifted_columns(features, profile)) if profile else []
    state: State = "degraded" if drift else "unknown"
    facts, figures = [], {}
    if scored is not None:
        record, has_fallen = scored.record, scored.score < scored.floor
        state = "degraded" if has_fallen or drift else "sound"
        beside = "clearly below" if has_fallen else "against"
        facts.append(
            f"Version {number} scores {scored.score:.4g} by {record.metric} on {len(labelled):,} "
            f"new rows, {beside} its record of {record.score:.4g}."
        )
        figures = {"metric": record.metric, "score": scored.score, "record": record.score}
        figures["floor"] = scored.floor
    elif not drift:
        facts.append(
            f"Version {number} has no score yet, on {counted(len(labelled), 'new labelled row')}."
        )
    if drift:
        facts.append(f"In {len(features):,} new rows without a label, {', and '.join(drift)}.")
    elif profile and len(features) >= LEAST_ROWS:
        state = "sound" if state == "unknown" else state
        facts.append(f"The inputs of {len(features):,} new rows without a label are as usual.")
    counts: dict[str, Any] = {"rows": len(labelled), "unlabelled": len(features), **figures}
    return Health(number, state, " ".join(facts), drift=drift, **counts)


def cannot_serve(version: int, cause: str) -> Health:
    reason = f"The champion, version {version}, can no longer serve: {cause}."
    return Health(version, "cannot_serve", reason)


def lead_of_previous(
    champion: StoredVersion, previous: StoredVersion, table: pd.DataFrame, scorer: Any = None
) -> str | None:
    """How the champion before clearly beats this one on rows new to both, if it does.

    It must also live up to its own record, which it cannot where the labels are broken.
    """
    if not champion.has_job_of(previous) or unusable_columns(table, previous.inputs, None):
        return None
    with suppress(Exception):  # An earlier version that fails is no candidate.
        rows, _ = by_label(champion, new_rows(previous, new_rows(champion, table)))
        rows, _ = scorable(champion, rows)
        ours, own = _score(champion, rows, scorer), _score(previous, rows, scorer)
        if ours is None or own is None or own.score < own.floor:
            return None
        # Its own record may be in another metric.
        metric, everyone = ours.predictions.metric, ours.predictions.rows
        theirs = Predictions(metric, previous.served.predictor, everyone, own.predictions.respond)
        if theirs.score() - ours.score <= LEAST_LEAD * ours.scale:
            return None
        data = metric.dataset
        units = independent_units(data, everyone if data.groups is None else data.groups, everyone)
        lead = Bootstrap(units).estimate(theirs) - Bootstrap(units).estimate(ours.predictions)
        if lead.value > lead.error(CLEAR_LEAD):
            return (
                f"On {len(rows):,} new rows, version {previous.version} scores "
                f"{theirs.score():.4g} by {metric.name}, and version {champion.version} only "
                f"{ours.score:.4g}."
            )
    return None


def _score(version: StoredVersion, rows: pd.DataFrame, scorer: Any) -> _Scored | None:
    """The score by the first metric on record that these rows allow."""
    if len(rows) < LEAST_ROWS:
        return None
    data, everyone = as_dataset(version, rows), np.arange(len(rows))
    predictor = version.served.predictor
    encoded = predictor.encode(data.given)
    predictor.respond("predict", encoded[:1])  # A model that fails is more than unscored.
    for record, metric in _metrics(version, data, scorer):
        predictions = metric.predictions(predictor, everyone, encoded)
        with suppress(ValueError):  # The rows may lack a class that it needs.
            if math.isfinite(score := predictions.score()):
                return _Scored(predictions, score, record)
    return None


def _metrics(
    version: StoredVersion, data: Dataset, scorer: Any
) -> Iterator[tuple[ScoreRecord, Metric]]:
    own = None if scorer is None else Metric(scorer, data)
    for record in version.scores:
        if own is not None and own.name == record.metric:
            yield record, own
        elif record.metric in get_scorer_names():
            yield record, Metric(record.metric, data)
