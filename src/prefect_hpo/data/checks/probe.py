"""A quick model that tells how labels usually follow from features, whatever the study's model."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from prefect_hpo.core.space import Floats
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.splits import Rows, thinned

MOST_TRAINING_ROWS = 2500
MOST_TRAINING_CELLS = 100_000
LEAST_TRAINING_ROWS = 500
MOST_CLASSES = 30
LEAST_CATEGORY_ROWS = 15
FOLDS = 3
BLOCKS = 12
TREES = 12
LARGEST_NUMBER = 1e30


def order_of(dataset: Dataset) -> Rows:
    """The rows as they arrived: by time, or else as in the file unless that is sorted by label."""
    if dataset.times is not None:
        return np.argsort(dataset.times, kind="stable")
    labels = dataset.target.values
    steps = np.diff(labels)
    is_sorted = min((steps > 0).sum(), (steps < 0).sum()) < 0.001 * len(labels) + 1
    if dataset.target.labels is not None:
        is_sorted |= np.count_nonzero(steps) < 3 * len(dataset.target.labels)
    rows = np.arange(len(labels))
    return np.random.default_rng(0).permutation(rows) if is_sorted else rows


def truth_of(dataset: Dataset, rows: Rows) -> Floats:
    """The labels as a matrix: one column of numbers, or a column of 0 and 1 for each class."""
    target = dataset.target
    if target.labels is None:
        return np.asarray(target.values[rows, None], dtype=float)
    codes = target.values[rows, None] % MOST_CLASSES
    return np.asarray(codes == np.arange(min(len(target.labels), MOST_CLASSES)), dtype=float)


def guesses_of(predictor: Predictor, rows: pd.DataFrame) -> Floats:
    """A model's answers for raw rows, in the form of `truth_of`."""
    encoded, labels = predictor.encode(rows), predictor.labels
    if labels is None:
        return np.asarray(predictor.respond("predict", encoded))[:, None]
    if predictor.offers("predict_proba"):
        chances = predictor.respond("predict_proba", encoded)
    else:
        chances = predictor.respond("predict", encoded)[:, None] == labels
    columns = np.arange(min(len(labels), MOST_CLASSES))
    return np.asarray(chances @ (1.0 * (np.arange(len(labels))[:, None] % MOST_CLASSES == columns)))


def comparable(values: Floats) -> Floats:
    """Numbers as ranks, so that a few large ones do not decide a correlation."""
    return (
        np.asarray(stats.rankdata(values, axis=0)) / len(values) if values.shape[1] == 1 else values
    )


def agreement(guesses: Floats, truth: Floats) -> float:
    """The correlation of guesses and labels, or 0 if either does not vary."""
    ours, theirs = (each - each.mean(axis=0) for each in map(comparable, (guesses, truth)))
    scale = np.sqrt(np.sum(ours**2) * np.sum(theirs**2))
    return float(np.sum(ours * theirs) / scale) if scale > 1e-12 else 0.0


def squared_errors(guesses: Floats, truth: Floats) -> Floats:
    return np.asarray(np.sum((guesses - truth) ** 2, axis=1))


class Probe:
    """Randomised trees on the `known` rows, with a guess for each from trees that never saw it.

    Its folds are blocks of neighbours and it cannot tell the time, so that it does about as well
    on the known rows as it will on later ones.
    """

    def __init__(self, dataset: Dataset, known: Rows) -> None:
        self._dataset = dataset
        sample = dataset.features.iloc[thinned(known, MOST_TRAINING_ROWS)]
        self._clocks = {name for name in sample if _is_clock(sample[name])}
        truth = truth_of(dataset, known)
        self._categories = {
            name: _by_mean_label(dataset.features[name].iloc[known], truth)
            for name, entry in dataset.schema.items()
            if entry["kind"] == "text"
        }
        x, self._sources = self._encode(known)
        folds = np.arange(len(known)) * BLOCKS // len(known) % FOLDS
        if dataset.groups is not None and dataset.times is None:
            by_group = (dataset.groups[known] % np.uint64(FOLDS)).astype(int)
            folds = by_group if len(np.unique(by_group)) == FOLDS else folds
        most = int(
            np.clip(MOST_TRAINING_CELLS // x.shape[1], LEAST_TRAINING_ROWS, MOST_TRAINING_ROWS)
        )
        self.guesses = np.empty_like(truth)
        for fold in range(FOLDS):
            train = thinned(np.flatnonzero(folds != fold), most)
            self._trees = _grown(x[train], truth[train])
            self.guesses[folds == fold] = self._predict(x[folds == fold])

    def guess(self, rows: Rows) -> Floats:
        """Guesses from the trees that lack the last known block, as the others lacked their own."""
        return self._predict(self._encode(rows)[0])

    def weights(self) -> dict[str, float]:
        """How much of what it learned comes from each column, in shares."""
        shares = pd.Series(self._trees.feature_importances_).groupby(self._sources).sum()
        return {name: float(shares.get(name, 0.0)) for name in self._dataset.schema}

    def _predict(self, x: Any) -> Floats:
        return np.asarray(self._trees.predict(x)).reshape(len(x), -1)

    def _encode(self, rows: Rows) -> tuple[Any, Any]:
        columns, sources = [np.zeros(len(rows))], [""]
        for name, column in self._dataset.features.iloc[rows].items():
            parts = [] if name in self._clocks else [column]
            if name in self._categories:
                parts = [self._categories[name].get_indexer(column)]
            elif column.dtype.kind == "M":
                parts = [column.dt.hour, column.dt.day_of_week, column.dt.month]
            columns += [np.asarray(each, dtype=float) for each in parts]
            sources += [str(name)] * len(parts)
        x = np.column_stack(columns).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        return x.astype(np.float32), np.array(sources)


def _grown(x: Any, truth: Floats) -> Any:
    trees = ExtraTreesRegressor(TREES, min_samples_leaf=3, max_features=0.7, random_state=0)
    return trees.fit(x, truth if truth.shape[1] > 1 else truth[:, 0])


def _is_clock(column: pd.Series) -> bool:
    """Whether a column only counts up, so that later rows lie beyond all that was learned."""
    return bool(column.dtype.kind == "f" and column.is_monotonic_increasing)


def _by_mean_label(column: pd.Series, truth: Floats) -> pd.Index:
    """The common categories, in an order that trees can cut. Rare ones would give labels away."""
    groups = pd.Series(truth[:, -1]).groupby(column.to_numpy())
    return groups.mean()[groups.size() >= LEAST_CATEGORY_ROWS].sort_values().index
