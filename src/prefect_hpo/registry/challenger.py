"""A table's challenger: scored on the holdout, against a dummy, and against the champion."""

import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from prefect_hpo.core.errors import SearchError
from prefect_hpo.data.columns import Schema, find_column
from prefect_hpo.data.dummy import dummy_predictions
from prefect_hpo.data.identity import identities
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Rows, Split
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate, independent_units
from prefect_hpo.registry.gate import Incomparable, Pairing
from prefect_hpo.registry.packaging import MODEL_FORMAT, RECORD_FILE, FittedModel, Lineage
from prefect_hpo.registry.versions import load_tuned_model

LUCK_ALONE = 0.0002
LUCK_WITH_FOLDS = 0.01
LUCK_OF_FOLDS = 0.005
ABOVE_CONSTANT = 0.9
LEAST_SHUFFLED_UNITS = 10
LEAST_UNSEEN_ROWS = 20
SCORED_FOLDER = "scored"
_SCORED_FILE = "fitted.pickle"


class TableChallenger:
    """A model that trained on a table's search rows. Not a dataclass, which Prefect would walk."""

    def __init__(
        self,
        predictor: Predictor,
        table: PreparedTable,
        holdout: Estimate,
        dummy_score: float,
        beats_dummy: bool,
    ) -> None:
        self.predictor, self.table, self.cases = predictor, table, len(table.folds.split.holdout)
        self.holdout, self.dummy_score, self.beats_dummy = holdout, dummy_score, beats_dummy

    def pair_with(self, version: int, folder: Path) -> Pairing:
        return pair_models(self.predictor, load_champion(version, folder), self.table)


def score_challenger(
    predictor: Predictor, table: PreparedTable, fold_scores: Sequence[float] = ()
) -> TableChallenger:
    """Score a model on the holdout, against a constant and its own predictions shuffled.

    A constant is a poor yardstick for a metric such as F1, where any guessing scores above it.
    """
    metric, split = table.metric, table.folds.split
    dummy_fold_scores = table.dummy_scores[: len(fold_scores)]
    try:
        predictions = metric.predictions(predictor, split.holdout)
        if not math.isfinite(predictions.score()):
            raise ValueError("the score is not a finite number")
    except Exception as error:
        raise SearchError(f"The best model cannot be scored on the holdout: {error}") from error
    bootstrap = Bootstrap(independent_units(metric.dataset, split.units, split.holdout))
    holdout = bootstrap.estimate(predictions)
    has_few_units = bootstrap.units < LEAST_SHUFFLED_UNITS
    if has_few_units:
        # So few groups prove nothing, and it falls to the folds to show that new ones work too.
        bootstrap = Bootstrap(np.arange(len(split.holdout)))
    shuffled = bootstrap.shuffled_scores(predictions)
    constant = _constant(metric, split)
    constant_score = -math.inf if constant is None else constant.score()
    dummy_score = max(float(shuffled.mean()), constant_score)
    if dummy_score > constant_score:
        dummy_fold_scores = [dummy_score] * len(fold_scores)
    # A small holdout is rarely sure by itself. It is enough where the folds plainly agree.
    if _folds_agree(np.subtract(fold_scores, dummy_fold_scores)):
        beats = _luck(holdout.value, shuffled) < LUCK_WITH_FOLDS
    else:
        beats = _luck(holdout.value, shuffled) < LUCK_ALONE and not has_few_units
    if beats and constant is not None:
        ours = bootstrap.estimate(predictions) if has_few_units else holdout
        gain = ours - bootstrap.estimate(constant)
        beats = gain.value > gain.error(ABOVE_CONSTANT)
    return TableChallenger(predictor, table, holdout, dummy_score, beats)


def _constant(metric: Metric, split: Split) -> Predictions | None:
    """The best constant, unless the scorer reads something that only a real estimator has."""
    try:
        constant = dummy_predictions(metric, split.search, split.holdout)
        constant.score()
    except AttributeError:
        return None
    return constant


def _luck(score: float, shuffled: Any) -> float:
    """The chance that a shuffle scores as well, from a t curve fitted to those that were tried."""
    if score <= shuffled.mean() or np.ptp(shuffled) == 0:
        return 1.0
    tail = stats.t.sf(score, len(shuffled) - 1, shuffled.mean(), shuffled.std(ddof=1))
    # With a rare class, the scores of shuffles have a longer tail than any such curve.
    return max(float(tail), float(np.mean(shuffled >= score)))


def _folds_agree(gains: Any) -> bool:
    if len(gains) < 2:
        return False
    return bool(gains.mean() > stats.t.isf(LUCK_OF_FOLDS, len(gains) - 1) * stats.sem(gains))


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
