"""What goes wrong with an export overnight. Each accident takes a `Night`, and gives its table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass
class Night:
    """A clean table, the rows that an accident `hits`, and its columns, strongest first."""

    table: pd.DataFrame
    target: str
    columns: list
    hits: np.ndarray
    classifies: bool
    rng: np.random.Generator

    def changed(self, name, change, rows=None):
        table, rows = self.table.copy(), self.hits if rows is None else rows
        values = table[name].to_numpy(object, copy=True)
        values[rows] = change(table[name].to_numpy()[rows])
        table[name] = pd.Series(values).infer_objects()
        return table

    def some(self, share):
        return self.hits[self.rng.random(len(self.hits)) < share]

    @property
    def labels(self):
        return self.table[self.target]

    @property
    def numbers(self):
        numbers = self.table[self.columns].select_dtypes("number")
        return list(numbers.columns[numbers.nunique() > 1])

    @property
    def is_high(self):
        """The rows of the rarer classes, or with the largest targets."""
        if self.classifies:
            counts = self.labels.value_counts()
            return self.labels.isin(counts.index[-max(len(counts) // 4, 1) :]).to_numpy()
        return (self.labels > self.labels.quantile(0.8)).to_numpy()


def _labels(change, share=1.0, only=None):
    def accident(night):
        if only in (None, "classes" if night.classifies else "numbers"):
            return night.changed(night.target, lambda y: change(y, night), night.some(share))
        return None

    return accident


def _default(labels, night):
    return night.labels.mode()[0] if night.classifies else 0


def _flipped(labels, night):
    classes = np.unique(night.labels)
    return np.roll(classes, 1)[np.searchsorted(classes, labels)]


def _column(change, share=1.0):
    def accident(night):
        if night.numbers:
            return night.changed(night.numbers[0], lambda x: change(x, night), night.some(share))
        return None

    return accident


def _leak(noise):
    def change(values, night):
        labels = pd.factorize(night.labels)[0] if night.classifies else night.labels.to_numpy()
        labels = (labels - labels.mean()) / labels.std()
        column = night.table[night.numbers[-1]]
        leaked = labels[night.hits] + noise * night.rng.normal(size=len(values))
        return column.mean() + (column.std() or 1) * leaked

    return lambda night: (
        night.changed(night.numbers[-1], lambda x: change(x, night)) if night.numbers else None
    )


def _swapped(night):
    if len(night.numbers) < 2:
        return None
    first, second = night.numbers[:2]
    table = night.changed(first, lambda _: night.table[second].to_numpy()[night.hits])
    table[second] = night.changed(second, lambda _: night.table[first].to_numpy()[night.hits])[
        second
    ]
    return table


def _recoded(night):
    texts = [name for name in night.columns if night.table[name].dtype.kind not in "ifMb"]
    return night.changed(texts[0], lambda x: [f"v2:{each}" for each in x]) if texts else None


def _without(select):
    return lambda night: night.table.drop(index=night.hits[select(night)[night.hits]])


def _repeated(select, times):
    def accident(night):
        copies = night.table.iloc[night.hits[select(night)[night.hits]]]
        return pd.concat([night.table, *[copies] * times]).sort_index(kind="stable")

    return accident


def _segment(night):
    column = night.table[night.columns[0]]
    if column.dtype.kind in "if":
        return (column >= column.quantile(0.85)).to_numpy()
    return (column == column.mode()[0]).to_numpy()


def _cut(share):
    return lambda night: night.table.tail(round(share * len(night.table)))


# These hit some rows: the newest few, all the new ones, or the whole table.
IN_ROWS = {
    "labels default": _labels(_default),
    "a third of labels default": _labels(_default, 0.3),
    "labels x100": _labels(lambda y, _: y * 100, only="numbers"),
    "labels /100": _labels(lambda y, _: y / 100, only="numbers"),
    "labels negated": _labels(lambda y, _: -y, only="numbers"),
    "sentinel labels": _labels(lambda y, n: 30 * n.labels.max(), 0.03, only="numbers"),
    "noisy labels": _labels(
        lambda y, n: y + n.rng.normal(0, 2 * n.labels.std(), len(y)), only="numbers"
    ),
    "labels flipped": _labels(_flipped, only="classes"),
    "a third of labels flipped": _labels(_flipped, 0.3, only="classes"),
    "labels shuffled": _labels(lambda y, n: n.rng.permutation(y)),
    "labels off by 5 rows": _labels(lambda y, _: np.roll(y, 5)),
    "column empty": _column(lambda x, _: np.nan),
    "column half empty": _column(lambda x, _: np.nan, 0.5),
    "column 0": _column(lambda x, _: 0),
    "column x1000": _column(lambda x, _: x * 1000),
    "column in Fahrenheit": _column(lambda x, n: x * 1.8 + 2 * n.table[n.numbers[0]].std()),
    "column shuffled": _column(lambda x, n: n.rng.permutation(x)),
    "sentinels in a column": _column(lambda x, n: -999 * n.table[n.numbers[0]].max(), 0.05),
    "columns swapped": _swapped,
    "categories recoded": _recoded,
    "leak": _leak(0.0),
    "noisy leak": _leak(0.5),
    "high rows repeated": _repeated(lambda night: night.is_high, 4),
    "a segment repeated": _repeated(_segment, 9),
    "high rows lost": _without(
        lambda night: night.is_high & (night.rng.random(len(night.table)) < 0.9)
    ),
    "a segment lost": _without(_segment),
}
IN_TABLE = {
    "cut to a tenth": _cut(0.1),
    "cut to half": _cut(0.5),
    "stale export": lambda night: night.table.head(len(night.table) // 2),
    "column gone": lambda night: night.table.drop(columns=night.columns[0]),
    "column as text": lambda night: (
        night.changed(night.numbers[0], lambda x: [f"{v} kg" for v in x]) if night.numbers else None
    ),
}
