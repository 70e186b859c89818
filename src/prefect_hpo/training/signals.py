"""Learns what a text column with many values says about the target, without flattering it.

The training rows get signals that were learned from other rows. With their own labels in them, an
estimator would trust the signals far more than later rows bear out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import fdtri
from sklearn.linear_model import Ridge

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.signals import category_keys, log_lengths, word_vectors
from prefect_hpo.data.portable.text import distinct_texts, words_per_value
from prefect_hpo.data.splits import Rows, thinned

FOLDS = 5
MOST_CLASSES = 12
LEAST_REPEATED_SHARE = 0.1
LEAST_WORDS = 2
MOST_WORDED_ROWS = 100_000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Labels:
    """Training rows' `values`, with a column for each of `names`, their weights and their folds."""

    values: Any
    names: list[str]
    weights: Any
    folds: Any

    @classmethod
    def of(cls, dataset: Dataset, rows: Rows) -> Self:
        target = dataset.target
        values, names = target.values[rows, None], [target.name]
        if target.labels is not None:
            commonest = np.argsort(-np.bincount(values[:, 0]), kind="stable")[:MOST_CLASSES]
            classes = np.sort(commonest) if target.task == "multiclass" else np.array([1])
            values, names = 1.0 * (values == classes), list(map(str, target.labels[classes]))
        weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
        # Later rows are of other groups or of another period, and so are each fold's.
        if dataset.groups is not None:
            folds = pd.factorize(dataset.groups[rows])[0] % FOLDS
        elif dataset.times is not None:
            folds = np.argsort(np.argsort(dataset.times[rows], kind="stable")) * FOLDS // len(rows)
        else:
            folds = np.random.default_rng(0).permutation(len(rows)) % FOLDS
        return cls(values, names, weights / (weights.mean() or 1.0), folds)

    @property
    def prior(self) -> Any:
        return self.weights @ self.values / len(self.weights)

    def cross_fitted(self, names: list[str], guess: Callable[[Rows, Rows], Any]) -> dict[str, Any]:
        """Each row's signals, as `guess(training rows, rows)` gives them from the other folds."""
        values = np.tile(self.prior, (len(self.folds), 1))
        for fold in np.unique(self.folds):
            train, rows = np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold)
            if self.weights[train].any():
                values[rows] = guess(train, rows)
        return dict(zip(names, values.T, strict=True))


def learn_signals(column: pd.Series, labels: Labels) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the column's schema entry needs for `read_signals`, and the training rows' signals."""
    codes, values = distinct_texts(column)
    codes, entry = codes % len(values), {}  # A gap is the last value.
    signals: dict[str, Any] = {}
    if np.mean(np.bincount(codes)[codes] > 1) >= LEAST_REPEATED_SHARE:
        entry["means"], signals = _category_means(codes, category_keys(values), labels)
    if words_per_value(column) >= LEAST_WORDS:
        entry["words_model"], by_words = _words_model(word_vectors(values)[codes], labels)
        signals |= by_words | {"length": log_lengths(values)[codes]}
    return entry, signals


def _category_means(codes: Any, keys: Any, labels: Labels) -> tuple[Any, dict[str, Any]]:
    """Target encoding. scikit-learn's takes no weights, and trusts a category of a single row."""
    prior = labels.prior
    offsets = labels.values - prior

    def totals(rows: Any) -> tuple[Any, Any]:
        weights = labels.weights[rows]
        sums = [np.bincount(codes[rows], weights * each, len(keys)) for each in offsets[rows].T]
        return np.bincount(codes[rows], weights, len(keys))[:, None], np.column_stack(sums)

    counts, sums = totals(slice(None))
    smoothing = _smoothing(counts, sums, labels.weights @ offsets**2)

    def guess(train: Rows, rows: Rows) -> Any:
        counts, sums = totals(train)
        return (prior + sums / (counts + smoothing))[codes[rows]]

    names, order = [f"mean {name}" for name in labels.names], np.argsort(keys)
    means = (prior + sums / (counts + smoothing))[order]
    model = {"names": names, "keys": keys[order], "values": means, "prior": prior}
    return model, labels.cross_fitted(names, guess)


def _smoothing(counts: Any, sums: Any, squares: Any) -> Any:
    """The rows that a category needs for its own mean to count as much as that of all rows.

    That is the variance within categories over that between them, by one-way analysis of variance.
    It is infinite where they differ no more than by chance.
    """
    rows, categories = counts.sum(), np.count_nonzero(counts)
    freedom = max(categories - 1, 1), max(rows - categories, 1)
    between = np.divide(sums**2, counts, out=np.zeros_like(sums), where=counts > 0).sum(axis=0)
    within = (squares - between) / freedom[1]
    spread = (between - freedom[0] * within) / max(rows - (counts**2).sum() / rows, 1)
    differ = (spread > 0) & (between / freedom[0] > within * fdtri(*freedom, CONFIDENCE))
    return np.divide(within, spread, out=np.full_like(within, np.inf), where=differ).clip(min=1)


def _words_model(vectors: Any, labels: Labels) -> tuple[Any, dict[str, Any]]:
    """A ridge regression of the labels on the words."""
    prior, names = labels.prior, [f"words for {name}" for name in labels.names]

    def weights_from(train: Rows) -> Any:
        train = thinned(train, MOST_WORDED_ROWS)
        ridge = Ridge(solver="sparse_cg", tol=1e-3, fit_intercept=False)
        ridge.fit(vectors[train], labels.values[train] - prior, labels.weights[train])
        return ridge.coef_.reshape(len(names), -1).T.astype(np.float32)

    model = {"names": names, "weights": weights_from(np.arange(vectors.shape[0])), "prior": prior}
    return model, labels.cross_fitted(names, lambda a, b: vectors[b] @ weights_from(a) + prior)
