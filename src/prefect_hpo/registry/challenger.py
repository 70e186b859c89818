"""A search's best model, scored on the holdout and against a dummy."""

import math
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
import pandas as pd

from prefect_hpo.data.baselines import dummy_predictions
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Split
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate
from prefect_hpo.study.errors import SearchError

SURE_ALONE = 0.9995
FOLD_ERRORS = 3.0
SHUFFLES = 5


@dataclass(frozen=True)
class Challenger:
    """A model trained on `split.search`. `table` holds the rows as read, for other models."""

    predictor: Predictor
    metric: Metric
    split: Split
    table: pd.DataFrame
    holdout: Estimate
    dummy_score: float
    beats_dummy: bool


def score_challenger(
    predictor: Predictor,
    metric: Metric,
    split: Split,
    table: pd.DataFrame,
    fold_scores: list[float],
    dummy_fold_scores: list[float],
) -> Challenger:
    """The dummy is a constant, or the model's own predictions shuffled if those score higher.

    A constant is a poor yardstick for a metric such as F1, where any guessing scores above it.
    """
    try:
        predictions = metric.predictions(predictor, split.holdout)
        if not math.isfinite(predictions.score()):
            raise ValueError("the score is not a finite number")
    except Exception as error:
        raise SearchError(f"The best model cannot be scored on the holdout: {error}") from error
    rng = np.random.default_rng(0)
    shuffles = sorted((predictions.shuffled(rng) for _ in range(SHUFFLES)), key=Predictions.score)
    dummy = dummy_predictions(metric, split.search, split.holdout)
    if (shuffled_score := shuffles[SHUFFLES // 2].score()) > dummy.score():
        dummy = shuffles[SHUFFLES // 2]
        dummy_fold_scores = [max(score, shuffled_score) for score in dummy_fold_scores]
    bootstrap = Bootstrap(metric.dataset, split.units, split.holdout)
    holdout, baseline = bootstrap.estimate(predictions), bootstrap.estimate(dummy)
    gain = holdout - baseline
    # A small holdout is rarely sure by itself. It is enough where the folds plainly agree.
    fold_gains = [a - b for a, b in zip(fold_scores, dummy_fold_scores, strict=True)]
    noise = stdev(fold_gains) / math.sqrt(len(fold_gains)) if len(fold_gains) > 1 else math.inf
    folds_agree = fmean(fold_gains) > FOLD_ERRORS * noise
    beats = gain.lower_bound(SURE_ALONE) > 0 or (folds_agree and gain.lower_bound() > 0)
    return Challenger(predictor, metric, split, table, holdout, baseline.value, beats)
