"""A table's champion, and the rows on which a new model can fairly be compared with it."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from prefect_hpo.data.columns import Schema, find_column
from prefect_hpo.data.identity import identities
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.scoring import Predictions
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.bootstrap import independent_units
from prefect_hpo.registry.gate import Incomparable, Pairing
from prefect_hpo.registry.packaging import MODEL_FORMAT, RECORD_FILE, FittedModel, Lineage
from prefect_hpo.registry.versions import load_tuned_model

LEAST_UNSEEN_ROWS = 20
SCORED_FOLDER = "scored"
_SCORED_FILE = "fitted.pickle"


@dataclass(frozen=True)
class Champion:
    """A registered model with what it trained on.

    `predictor` is the fit that was scored, and `scored` its lineage. `served` is the lineage of
    the fit that is served, which is another after `refit: all`.
    """

    version: int
    predictor: Predictor
    conform: Callable[[pd.DataFrame, Schema], pd.DataFrame]
    scored: Lineage
    served: Lineage


def save_scored_fit(fitted: FittedModel, lineage: Lineage, model_folder: Path) -> None:
    """Keep the scored fit with a model that trained on all rows, and so left none to compare on."""
    folder = model_folder / SCORED_FOLDER
    folder.mkdir()
    (folder / _SCORED_FILE).write_bytes(fitted.pickled)
    lineage.save(folder)


def load_champion(version: int, folder: Path) -> Champion:
    """The champion in a downloaded model, or else `Incomparable`."""
    subject = f"The champion, version {version},"
    if not (folder / RECORD_FILE).exists():
        raise Incomparable(
            f"{subject} has no record from prefect-hpo, so the rows it trained on are unknown."
        )
    try:
        served = scored = Lineage.load(folder)
        if served.record.format > MODEL_FORMAT:
            raise ValueError("it comes from a newer prefect-hpo, so upgrade this one")
        model = load_tuned_model(folder)
        predictor = model.predictor
        if (folder := folder / SCORED_FOLDER).exists():
            predictor = type(predictor)(**pickle.loads((folder / _SCORED_FILE).read_bytes()))
            scored = Lineage.load(folder)
    except Exception as error:
        raise Incomparable(f"{subject} does not load here: {error}.") from None
    return Champion(version, predictor, model.conform, scored, served)


def pair_models(ours: Predictor, champion: Champion, table: PreparedTable) -> Pairing:
    """Both models on the holdout rows that neither trained on, or else `Incomparable`."""
    _require_same_job(ours, champion, table)
    split = table.folds.split
    rows = unseen_rows(table, champion.scored)
    units = independent_units(table.dataset, split.units, rows) if len(rows) else rows
    if len(rows) < min(LEAST_UNSEEN_ROWS, len(split.holdout)) or len(set(units)) < 2:
        raise Incomparable(_too_few(len(rows), table))
    return Pairing(
        version=champion.version,
        theirs=_champions_predictions(champion, table, rows),
        ours=table.metric.predictions(ours, rows),
        units=units,
        fresh_share=_fresh_share(table, champion.served),
        is_time_ordered=table.study.data.time is not None,
    )


def unseen_rows(table: PreparedTable, champion: Lineage) -> Rows:
    """The holdout rows that neither model trained on, nor on their group, nor on later rows."""
    study, split, data = table.study, table.folds.split, table.dataset
    record = champion.record
    known_as = identities(table.rows, record.identity_columns)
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


def _require_same_job(ours: Predictor, champion: Champion, table: PreparedTable) -> None:
    theirs = champion.predictor
    record, target = champion.scored.record, table.dataset.target
    if record.target != target.name:
        raise Incomparable(f"The champion predicts {record.target!r}, not {target.name!r}.")
    before, now = _answers(theirs.labels), _answers(ours.labels)
    if before != now or not np.array_equal(theirs.labels, ours.labels):
        raise Incomparable(f"The champion answers with {before}, and this version with {now}.")
    if added := [name for name in ours.schema if find_column(name, theirs.schema) is None]:
        raise Incomparable(f"It needs inputs that callers may not send yet: {', '.join(added)}.")
    needed = dict.fromkeys([*theirs.schema, *record.identity_columns, record.group])
    if gone := [n for n in needed if n and find_column(n, table.rows.columns) is None]:
        raise Incomparable(f"The table lacks columns that the champion needs: {', '.join(gone)}.")


def _answers(labels: np.ndarray | None) -> str:
    if labels is None:
        return "numbers"
    return f"{len(labels)} classes ({', '.join(map(repr, labels[:10].tolist()))})"


def _champions_predictions(champion: Champion, table: PreparedTable, rows: Rows) -> Predictions:
    predictor, metric = champion.predictor, table.metric
    try:
        features = champion.conform(table.rows.iloc[rows], predictor.schema)
        predictions = metric.predictions(predictor, rows, predictor.encode(features))
        if not math.isfinite(predictions.score()):
            raise ValueError("the score is not a finite number")
    except Exception as error:
        cause = str(error).rstrip(".")
        raise Incomparable(f"The champion cannot be scored by {metric.name}: {cause}.") from None
    return predictions


def _fresh_share(table: PreparedTable, champion: Lineage) -> float:
    rows = table.rows if table.study.refits_all else table.rows.iloc[table.folds.split.search]
    known_as = identities(rows, champion.record.identity_columns)
    return float(np.mean(~np.isin(known_as, champion.identities)))
