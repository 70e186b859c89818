"""A table's challenger, scored on the holdout and against a dummy."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from prefect_hpo.core.errors import SearchError
from prefect_hpo.data.dummy import dummy_predictions
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Split
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate, independent_units
from prefect_hpo.registry.gate import Pairing
from prefect_hpo.registry.pairing import pair_models
from prefect_hpo.registry.stored import StoredVersion

LUCK_ALONE = 0.0002
LUCK_WITH_FOLDS = 0.01
LUCK_OF_FOLDS = 0.005
ABOVE_CONSTANT = 0.9
LEAST_SHUFFLED_UNITS = 10


class TableChallenger:
    """A model that trained on a table's search rows. Not a dataclass, which Prefect would walk."""

    doubt: str | None = None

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

    def pair_with(self, version: int, fetch: Callable[[], Path]) -> Pairing:
        return pair_models(self.predictor, StoredVersion.load(version, fetch()), self.table)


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
    # A small holdout is rarely sure by itself. It is enough where the folds agree.
    fold_gains = np.subtract(fold_scores, dummy_fold_scores)
    luck, luck_of_folds = _luck(holdout.value, shuffled), _luck_of_mean(fold_gains)
    beats = luck < LUCK_WITH_FOLDS and luck * luck_of_folds < LUCK_ALONE
    beats &= luck_of_folds < LUCK_OF_FOLDS or not has_few_units
    if beats and constant is not None:
        ours = bootstrap.estimate(predictions) if has_few_units else holdout
        gain = ours - bootstrap.estimate(constant)
        beats = gain.value > gain.error(ABOVE_CONSTANT)
        if metric.dataset.times is not None and gain.value > -gain.error(ABOVE_CONSTANT):
            # Over time the holdout is one period, and the folds are others.
            beats |= _luck_of_mean(np.append(fold_gains, gain.value)) < 1 - ABOVE_CONSTANT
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


def _luck_of_mean(gains: Any) -> float:
    """The chance of so high a mean, by Student's test, if there is no true gain."""
    if len(gains) < 2 or gains.mean() <= 0:
        return 1.0
    return float(stats.t.sf(gains.mean() / max(stats.sem(gains), 1e-12), len(gains) - 1))
