"""Decides whether a challenger becomes champion, on rows that neither model trained on."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from prefect_hpo.data.identity import has_columns, identities
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.bootstrap import Bootstrap
from prefect_hpo.registry.challenger import Challenger
from prefect_hpo.registry.packaging import Lineage

Decision = Literal["first", "better", "refreshed", "rejected", "held", "skipped"]
PROMOTING = ("first", "better", "refreshed")
LEAST_UNSEEN_ROWS = 20
FRESH_SHARE = 0.1


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    champion_score: float | None = None

    @property
    def promotes(self) -> bool:
        return self.decision in PROMOTING


@dataclass(frozen=True)
class Champion:
    """`model` is the saved `TunedModel`."""

    version: int
    model: Any
    lineage: Lineage


def unseen_rows(challenger: Challenger, lineage: Lineage, rows: Rows) -> Rows:
    """Those of `rows` whose identity and group the champion did not train on."""
    table, record = challenger.table.iloc[rows], lineage.record
    seen = np.isin(identities(table, record.identity_columns), lineage.identities)
    if record.group is not None:
        seen |= np.isin(identities(table, [record.group]), lineage.groups)
    return rows[~seen]


def why_incomparable(challenger: Challenger, champion: Champion) -> str | None:
    theirs, ours = champion.model.predictor, challenger.predictor
    record, target = champion.lineage.record, challenger.metric.dataset.target
    if record.target != target.name:
        return f"The champion predicts {record.target!r}, not {target.name!r}."
    if record.task != target.task or not np.array_equal(theirs.labels, ours.labels):
        return "The champion has other classes."
    if added := [name for name in ours.schema if name not in theirs.schema]:
        return f"The challenger needs inputs that callers may not send: {', '.join(added)}."
    needed = [*theirs.schema, *record.identity_columns, *filter(None, [record.group])]
    if not has_columns(challenger.table, needed):
        return "The table lacks columns that the champion needs."
    return None


def compare(challenger: Challenger, champion: Champion, margin: float) -> Verdict:
    if reason := why_incomparable(challenger, champion):
        return Verdict("held", reason)
    metric, split, model = challenger.metric, challenger.split, champion.model
    rows = unseen_rows(challenger, champion.lineage, split.holdout)
    if len(rows) < LEAST_UNSEEN_ROWS:
        return Verdict("held", f"Only {len(rows)} holdout rows are new to the champion.")
    bootstrap = Bootstrap(metric.dataset, split.units, rows)
    features = model.conform(challenger.table.iloc[rows], model.predictor.schema)
    theirs = bootstrap.estimate(
        metric.predictions(model.predictor, rows, model.predictor.encode(features))
    )
    ours = bootstrap.estimate(metric.predictions(challenger.predictor, rows))
    gain = ours - theirs
    facts = (
        f"It scores {ours.value:.4g} against {theirs.value:.4g} for version {champion.version}, "
        f"on {len(rows):,} rows that neither trained on."
    )
    if gain.lower_bound() > margin:
        return Verdict("better", f"{facts} The gain is clear.", theirs.value)
    fresh = len(unseen_rows(challenger, champion.lineage, split.search)) / len(split.search)
    if fresh >= FRESH_SHARE and gain.value >= 0:
        reason = f"{facts} It is no worse, and {fresh:.0%} of its training rows are new."
        return Verdict("refreshed", reason, theirs.value)
    return Verdict("rejected", f"{facts} That is no clear gain.", theirs.value)
