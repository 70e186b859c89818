"""Brings a table's challenger and the champion to the same holdout rows."""

import math

import numpy as np

from prefect_hpo.data.identity import identities
from prefect_hpo.data.known_rows import Changes
from prefect_hpo.data.portable.columns import find_column
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.prepared import CheckedTable, PreparedTable
from prefect_hpo.data.scoring import Predictions
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.bootstrap import independent_units
from prefect_hpo.registry.gate import Incomparable, News, Pairing
from prefect_hpo.registry.packaging import Lineage
from prefect_hpo.registry.stored import StoredVersion

LEAST_UNSEEN_ROWS = 20


def pair_recipes(
    ours: Predictor, theirs: Predictor, version: int, news: News, table: PreparedTable
) -> Pairing:
    """Two fits on the search's rows, the second by the champion's recipe, on the whole holdout."""
    metric, split = table.metric, table.folds.split
    units = independent_units(table.dataset, split.units, split.holdout)
    if len(np.unique(units)) < 2:
        raise Incomparable(_too_few(len(units), table))
    first = metric.predictions(ours, split.holdout)
    second = first if theirs is ours else metric.predictions(theirs, split.holdout)
    return Pairing(
        version, first, second, units, news, table.study.data.time is not None, refitted=True
    )


def pair_models(ours: Predictor, champion: StoredVersion, table: PreparedTable) -> Pairing:
    """Both models as they are, on the holdout rows that neither trained on."""
    if cause := other_job(champion, table):
        raise Incomparable(cause)
    record = champion.scored.lineage.record
    needed = dict.fromkeys([*champion.inputs, *record.identity_columns, record.group])
    if gone := [n for n in needed if n and find_column(n, table.rows.columns) is None]:
        raise Incomparable(f"The table lacks columns that the champion needs: {', '.join(gone)}.")
    split = table.folds.split
    rows = unseen_rows(table, champion.scored.lineage)
    units = independent_units(table.dataset, split.units, rows) if len(rows) else rows
    if len(rows) < min(LEAST_UNSEEN_ROWS, len(split.holdout)) or len(set(units)) < 2:
        raise Incomparable(_too_few(len(rows), table))
    return Pairing(
        version=champion.version,
        theirs=_champions_predictions(champion, table, rows),
        ours=table.metric.predictions(ours, rows),
        units=units,
        news=news_for(
            champion, table, None if table.study.refits_all or champion.table else split.holdout
        ),
        is_time_ordered=table.study.data.time is not None,
    )


def unseen_rows(table: PreparedTable, champion: Lineage) -> Rows:
    """The holdout rows that neither model trained on, nor on their group, nor on later rows."""
    study, split, data = table.study, table.folds.split, table.dataset
    record = champion.record
    known_as = table.hashes(record.identity_columns)
    seen = np.isin(known_as, champion.identities)
    if data.groups is not None and record.group != study.data.group:
        seen = np.isin(data.groups, data.groups[seen])
    if record.group is not None:
        seen |= np.isin(identities(table.rows, [record.group]), champion.groups)
    if record.trained_until is not None and record.time == study.data.time:
        seen |= data.times <= record.trained_until + split.gap
    # The split lets a very common row fall on both sides.
    seen |= np.isin(known_as, known_as[split.search])
    return split.holdout[~seen[split.holdout]]


def _too_few(count: int, table: PreparedTable) -> str:
    total = len(table.folds.split.holdout)
    if count == total:
        return "The holdout is a single group, too few for a comparison. Raise holdout."
    repeats = "" if table.study.data.id else " If different cases have equal rows, set data.id."
    return (
        f"Only {count:,} of the {total:,} holdout rows are new to both models, too few for a "
        f"comparison. Wait for more rows, or raise holdout.{repeats}"
    )


def other_job(champion: StoredVersion, table: CheckedTable) -> str | None:
    """How a model of this table would not do for the champion's callers, if it would not."""
    target, labels = table.dataset.target, champion.served.predictor.labels
    if (name := champion.served.lineage.record.target) != target.name:
        return f"The champion predicts {name!r}, not {target.name!r}."
    before, now = _answers(labels), _answers(target.labels)
    if before != now or not np.array_equal(labels, target.labels):
        return f"The champion answers with {before}, and this version with {now}."
    if added := new_inputs(champion, table):
        return f"It needs inputs that callers may not send yet: {', '.join(added)}."
    return None


def new_inputs(champion: StoredVersion, table: CheckedTable) -> list[str]:
    """The table's features that no champion has asked its callers for."""
    sent = champion.table.record.sent_columns if champion.table else champion.inputs
    return [name for name in table.dataset.schema if find_column(name, sent) is None]


def _answers(labels: np.ndarray | None) -> str:
    if labels is None:
        return "numbers"
    return f"{len(labels)} classes ({', '.join(map(repr, labels[:10].tolist()))})"


def _champions_predictions(
    champion: StoredVersion, table: PreparedTable, rows: Rows
) -> Predictions:
    predictor, metric = champion.scored.predictor, table.metric
    try:
        predictions = metric.predictions(predictor, rows, predictor.encode(table.rows.iloc[rows]))
        if not math.isfinite(predictions.score()):
            raise ValueError("the score is not a finite number")
    except Exception as error:
        cause = str(error).rstrip(".")
        raise Incomparable(f"The champion cannot be scored by {metric.name}: {cause}.") from None
    return predictions


def news_for(champion: StoredVersion, table: CheckedTable, left_out: Rows | None = None) -> News:
    """What the table has that the champion's had not."""
    known, schema = champion.known, table.dataset.schema
    other_inputs = {find_column(name, champion.inputs) for name in schema} != {*champion.inputs}
    if not all(find_column(name, table.rows.columns) for name in known.columns):
        return News(other_inputs=True)
    now = table.known_rows(known.columns)
    changes = Changes.between(
        known, now[np.delete(np.arange(len(now)), [] if left_out is None else left_out)]
    )
    # Rows that were taken out change a fit as new ones do.
    share = max(changes.new.mean(), 0.0 if known.labelled is None else changes.gone.mean())
    return News(float(share), int(changes.corrected.sum()), other_inputs)
