"""Decides whether a challenger becomes champion, on rows that neither model trained on."""

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from prefect_hpo.data.columns import find_column
from prefect_hpo.data.identity import identities
from prefect_hpo.data.scoring import Predictions
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate, independent_units
from prefect_hpo.registry.challenger import Challenger
from prefect_hpo.registry.champion import Champion, Incomparable
from prefect_hpo.registry.packaging import Lineage
from prefect_hpo.registry.rivals import Rival, rival
from prefect_hpo.study.schema import Study

Decision = Literal["first", "better", "refreshed", "rejected", "held", "skipped"]
PROMOTING = ("first", "better", "refreshed")
LEAST_UNSEEN_ROWS = 20
FRESH_SHARE = 0.1
FRESH_SHARE_IN_TIME = 0.02
WORSE_IN_TIME = 0.9


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    champion_score: float | None = None
    rival: Rival | None = None

    @property
    def promotes(self) -> bool:
        return self.decision in PROMOTING


def decide(
    challenger: Challenger,
    version: int,
    study: Study,
    champion: Callable[[], Champion] | None,
    *,
    pinned: bool = False,
) -> Verdict:
    """`champion` loads the champion, if there is one, or raises `Incomparable`."""
    scores = f"{challenger.holdout.value:.4g} against {challenger.dummy_score:.4g}"
    if not challenger.beats_dummy:
        rows = f"{len(challenger.split.holdout):,} holdout rows"
        return Verdict("rejected", f"It does not clearly beat a dummy model ({scores} on {rows}).")
    verdict = Verdict("first", f"It is the first model, and clearly beats a dummy ({scores}).")
    if champion is not None:
        try:
            verdict = compare(challenger, champion(), study)
        except Incomparable as cause:
            verdict = Verdict("held", str(cause))
    if pinned or study.promote == "manual":
        cause_of_hold = "A rollback pinned the champion" if pinned else "Promotion is manual"
        verdict = replace(verdict, decision="held", reason=f"{cause_of_hold}. {verdict.reason}")
    if verdict.decision != "held":
        return verdict
    command = f"prefect-hpo promote {shlex.quote(study.name)} {version}"
    return replace(verdict, reason=f"{verdict.reason} To serve this version, run: {command}")


def compare(challenger: Challenger, champion: Champion, study: Study) -> Verdict:
    _require_same_job(challenger, champion)
    metric, split = challenger.metric, challenger.split
    rows = unseen_rows(challenger, champion.scored, study)
    units = independent_units(metric.dataset, split.units, rows) if len(rows) else rows
    if len(rows) < min(LEAST_UNSEEN_ROWS, len(split.holdout)) or len(set(units)) < 2:
        raise Incomparable(_too_few(len(rows), challenger, study))
    bootstrap = Bootstrap(units)
    theirs = _champions_estimate(challenger, champion, bootstrap, rows)
    ours = bootstrap.estimate(metric.predictions(challenger.predictor, rows))
    gain = ours - theirs
    scores = theirs.value, rival(f"champion v{champion.version}", len(rows), ours, theirs)
    facts = (
        f"It scores {ours.value:.4g} against {theirs.value:.4g} for version {champion.version}, "
        f"on {len(rows):,} rows that neither trained on."
    )
    if gain.value - gain.error() > study.margin:
        return Verdict("better", f"{facts} The gain is clear.", *scores)
    fresh = _fresh_share(challenger, champion.served, study)
    needed, tolerated = FRESH_SHARE, 0.0
    if study.data.time is not None:
        # Under drift a stale model costs more than a difference that noise can explain.
        needed, tolerated = FRESH_SHARE_IN_TIME, gain.error(WORSE_IN_TIME)
    if gain.value < -tolerated:
        return Verdict("rejected", f"{facts} That is worse.", *scores)
    news = f"{fresh:.0%} of its training rows are new"
    if fresh >= needed:
        standing = "no worse" if gain.value >= 0 else "within noise"
        return Verdict("refreshed", f"{facts} That is {standing}, and {news}.", *scores)
    above = f" above the margin of {study.margin:g}" if study.margin else ""
    return Verdict("rejected", f"{facts} That is no clear gain{above}, and {news}.", *scores)


def unseen_rows(challenger: Challenger, champion: Lineage, study: Study) -> Rows:
    """The holdout rows that neither model trained on, nor on their group, nor on later rows."""
    table, split, data = challenger.table, challenger.split, challenger.metric.dataset
    record = champion.record
    known_as = identities(table, record.identity_columns)
    seen = np.isin(known_as, champion.identities)
    if data.groups is not None and record.group != study.data.group:
        seen = np.isin(data.groups, data.groups[seen])
    if record.group is not None:
        seen |= np.isin(identities(table, [record.group]), champion.groups)
    if record.trained_until is not None and record.time == study.data.time:
        seen |= data.times <= record.trained_until + split.gap
    # The split lets a very common row fall on both sides.
    seen |= np.isin(known_as, known_as[split.search])
    return split.holdout[~seen[split.holdout]]


def _too_few(count: int, challenger: Challenger, study: Study) -> str:
    total = len(challenger.split.holdout)
    if count == total:
        return "The holdout is a single group, too few for a comparison. Raise holdout."
    repeats = "" if study.data.id else " If different cases have equal rows, set data.id."
    return (
        f"Only {count:,} of the {total:,} holdout rows are new to both models, too few for a "
        f"comparison. Wait for more rows, or raise holdout.{repeats}"
    )


def _require_same_job(challenger: Challenger, champion: Champion) -> None:
    theirs, ours = champion.predictor, challenger.predictor
    record, target = champion.scored.record, challenger.metric.dataset.target
    if record.target != target.name:
        raise Incomparable(f"The champion predicts {record.target!r}, not {target.name!r}.")
    if (before := _answers(theirs.labels)) != (now := _answers(ours.labels)) or not np.array_equal(
        theirs.labels, ours.labels
    ):
        raise Incomparable(f"The champion answers with {before}, and this version with {now}.")
    if added := [name for name in ours.schema if find_column(name, theirs.schema) is None]:
        raise Incomparable(f"It needs inputs that callers may not send yet: {', '.join(added)}.")
    needed = dict.fromkeys([*theirs.schema, *record.identity_columns, record.group])
    if gone := [n for n in needed if n and find_column(n, challenger.table.columns) is None]:
        raise Incomparable(f"The table lacks columns that the champion needs: {', '.join(gone)}.")


def _answers(labels: np.ndarray | None) -> str:
    if labels is None:
        return "numbers"
    return f"{len(labels)} classes ({', '.join(map(repr, labels[:10].tolist()))})"


def _champions_estimate(
    challenger: Challenger, champion: Champion, bootstrap: Bootstrap, rows: Rows
) -> Estimate:
    predictor, metric = champion.predictor, challenger.metric
    try:
        features = champion.conform(challenger.table.iloc[rows], predictor.schema)
        predictions: Predictions = metric.predictions(predictor, rows, predictor.encode(features))
        if not math.isfinite(predictions.score()):
            raise ValueError("the score is not a finite number")
    except Exception as error:
        cause = str(error).rstrip(".")
        raise Incomparable(f"The champion cannot be scored by {metric.name}: {cause}.") from None
    return bootstrap.estimate(predictions)


def _fresh_share(challenger: Challenger, champion: Lineage, study: Study) -> float:
    table = challenger.table if study.refits_all else challenger.table.iloc[challenger.split.search]
    known_as = identities(table, champion.record.identity_columns)
    return float(np.mean(~np.isin(known_as, champion.identities)))
