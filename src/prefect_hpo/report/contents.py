"""What goes into a report, and how it is gathered. Neither needs a plotting library."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from mlflow import MlflowClient

from prefect_hpo.core.space import Floats
from prefect_hpo.core.tags import Tag
from prefect_hpo.core.text import Table
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.splits import Rows
from prefect_hpo.report.leaderboard import Leaderboard
from prefect_hpo.tracking.history import finished_runs
from prefect_hpo.tracking.journal import Header

MOST_ROWS = 10_000
MOST_CLASSES = 12
CALIBRATION_BINS = 10
ROWS_PER_BIN = 15
RESIDUAL_BINS = 24
MOST_SEARCHES = 40


@dataclass(frozen=True)
class Confusion:
    """A classifier's `counts[actual, predicted]`, and points of (mean probability, share true)."""

    labels: list[str]
    counts: np.ndarray
    calibration: Floats | None
    positive: str | None


@dataclass(frozen=True)
class Residuals:
    """A histogram of `counts[predicted, residual]`. Outliers count in the outermost cells."""

    counts: np.ndarray
    predicted_edges: Floats
    residual_edges: Floats


@dataclass(frozen=True)
class Retune:
    """One search of the study. `score` is the holdout's, or with no holdout, the search's own."""

    started: float
    score: float
    interval: tuple[float, float] | None = None
    champion_score: float | None = None
    decision: str | None = None


@dataclass
class Report:
    """A page's contents: plain text, but for `findings` in Markdown. `gaps` names failed parts."""

    leaderboard: Leaderboard
    headline: str = "The search finished"
    lead: str = ""
    cautions: list[str] = field(default_factory=list)
    scores: Table | None = None
    facts: list[tuple[str, str]] = field(default_factory=list)
    findings: Mapping[str, str] = field(default_factory=dict)
    errors: Callable[[], Confusion | Residuals | None] = lambda: None
    retunes: Callable[[], list[Retune]] = list
    gaps: list[str] = field(default_factory=list)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Note a failure inside as a gap, without its message, which may quote a row."""
        try:
            yield
        except Exception as error:
            self.gaps.append(f"{name} could not be made ({type(error).__name__}).")


def count_errors(metric: Metric, predictor: Predictor, holdout: Rows) -> Confusion | Residuals:
    """Count how the winner did on the holdout. No single row is kept."""
    rows = np.sort(np.random.default_rng(0).permutation(holdout)[:MOST_ROWS])
    target, respond = metric.dataset.target, metric.predictions(predictor, rows).respond
    truth, predicted = target.values[rows], respond("predict")
    if target.labels is None:
        return residuals(truth, predicted)
    claims = respond("predict_proba") if predictor.offers("predict_proba") else None
    codes = np.searchsorted(target.labels, predicted)
    return confusion(list(map(str, target.labels)), truth, codes, claims, target.positive)


def confusion(
    labels: list[str],
    truth: np.ndarray,
    predicted: np.ndarray,
    probabilities: Floats | None,
    positive: int,
) -> Confusion:
    is_binary, calibration = len(labels) == 2, None
    if probabilities is not None:
        claimed = np.full(len(truth), positive) if is_binary else probabilities.argmax(axis=1)
        calibration = _calibration(probabilities[np.arange(len(truth)), claimed], truth == claimed)
    sizes, places = np.bincount(truth, minlength=len(labels)), np.arange(len(labels))
    names = labels
    if len(labels) > MOST_CLASSES:
        kept = np.sort(np.argsort(-sizes, kind="stable")[: MOST_CLASSES - 1])
        places = np.full(len(labels), len(kept))
        places[kept] = np.arange(len(kept))
        names = [*(labels[code] for code in kept), f"{len(labels) - len(kept)} others, as one"]
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (places[truth], places[predicted]), 1)
    return Confusion(names, counts, calibration, labels[positive] if is_binary else None)


def _calibration(claims: Floats, came_true: np.ndarray) -> Floats:
    """The calibration curve, in bins of equal size so that no point stands for a single row."""
    from sklearn.calibration import calibration_curve

    bins = min(max(len(claims) // ROWS_PER_BIN, 1), CALIBRATION_BINS)
    shares, means = calibration_curve(
        came_true, claims.clip(0, 1), pos_label=True, n_bins=bins, strategy="quantile"
    )
    return np.column_stack([means, shares])


def residuals(truth: Floats, predicted: Floats) -> Residuals:
    errors = truth - predicted
    low, high = np.quantile(predicted, [0.005, 0.995])
    reach = np.quantile(abs(errors), 0.99) or 1.0
    bins = int(np.clip(np.sqrt(len(truth)), 8, RESIDUAL_BINS)) | 1
    clipped = predicted.clip(low, high), errors.clip(-reach, reach)
    return Residuals(*np.histogram2d(*clipped, bins, [(low, high), (-reach, reach)]))


def retunes(client: MlflowClient, header: Header, run_id: str) -> list[Retune]:
    """The study's searches by the same metric, oldest first and ending with this one."""
    runs = finished_runs(client, header.name, header.kind, MOST_SEARCHES - 1)
    earlier = [run for run in runs[::-1] if run.info.run_id != run_id]
    found = []
    for run in [*earlier, client.get_run(run_id)] if earlier else []:
        metrics, decision = run.data.metrics, run.data.tags.get(Tag.DECISION)
        scores = [metrics[k] for k in ("holdout_score", "cv_score", "best_value") if k in metrics]
        if scores and run.data.params.get("metric") == header.metric:
            ends = [metrics[key] for key in ("holdout_low", "holdout_high") if key in metrics]
            interval = (ends[0], ends[1]) if ends else None
            started, champion = run.info.start_time / 1000, metrics.get("champion_score")
            found.append(Retune(started, scores[0], interval, champion, decision))
    return found
