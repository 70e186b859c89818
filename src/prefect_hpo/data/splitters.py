"""Runs a splitter of the user's on the user's own values, and refuses folds that would leak."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import PredefinedSplit

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.data.dataset import Dataset

Rows = NDArray[np.intp]
Cut = tuple[Rows, Rows]


def cuts_of(splitter: Any, data: Dataset, rows: Rows) -> list[Cut]:
    """The splitter's folds of these rows, which it gets in the order of their times.

    One that knows rows by their position, as `PredefinedSplit` does, cuts the user's whole table
    instead, and the other rows are then struck out.
    """
    if data.times is not None:
        rows = rows[np.argsort(data.times[rows], kind="stable")]
    places = data.given.index.to_numpy()[rows]
    cuts, failure = None, None
    try:
        cuts = _split(splitter, data, rows, places)
    except (ValueError, IndexError, KeyError) as error:
        failure = error
    if not np.array_equal(places, np.arange(data.source_rows)):
        # Rows without a label cannot be shown, so their neighbours stand in for them.
        everyone = np.arange(data.source_rows)
        shown = np.searchsorted(data.given.index, everyone).clip(max=len(data) - 1)
        with suppress(Exception):
            whole = _split(deepcopy(splitter), data, shown, everyone)
            if cuts is None or _score_the_same(cuts, whole):
                return _among(whole, rows, places, data.source_rows)
    if cuts is None:
        raise InputError(f"The rows cannot be cut into folds: {failure}")
    return [(rows[train], rows[scored]) for train, scored in cuts]


def _split(splitter: Any, data: Dataset, rows: Rows, places: Rows) -> list[Cut]:
    x = data.given.iloc[rows].set_axis(places)
    groups = None if data.group_values is None else data.group_values[rows]
    with ignoring_warnings():  # Of groups that are ignored, which `refuse_leaks` deals with.
        cuts = list(splitter.split(x, data.target.as_given(rows, x.index), groups))
    every = np.arange(len(rows))  # A splitter may give masks or lists.
    return [(every[train], every[scored]) for train, scored in cuts]


def _score_the_same(ours: list[Cut], theirs: list[Cut]) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(np.array_equal(a[1], b[1]) for a, b in pairs)


def _among(cuts: list[Cut], rows: Rows, places: Rows, count: int) -> list[Cut]:
    row_at = np.full(count, -1)
    row_at[places] = rows
    found = ((row_at[train], row_at[scored]) for train, scored in cuts)
    kept = [(train[train >= 0], scored[scored >= 0]) for train, scored in found]
    if not (kept := [cut for cut in kept if len(cut[1])]):
        raise ValueError("it scores only rows of the holdout")
    return kept


def refuse_leaks(splitter: Any, cuts: list[Cut], data: Dataset, *, has_holdout: bool) -> None:
    """Refuses folds that go against the study's groups or times, or against its holdout."""
    name = type(splitter).__name__
    if not cuts or not all(len(train) and len(scored) for train, scored in cuts):
        raise InputError(f"{name} gives no fold, or an empty one. Check it, or lower holdout.")
    if data.times is not None:
        if any(data.times[train].max() > data.times[scored].min() for train, scored in cuts):
            raise InputError(
                f"{name} trains on rows later than those it scores, which data.time rules out. "
                "Give a number of folds or a TimeSeriesSplit, or remove data.time."
            )
        return
    if data.groups is not None and any(
        np.isin(data.groups[scored], data.groups[train]).any() for train, scored in cuts
    ):
        raise InputError(
            f"{name} puts rows of one group on both sides, which data.group rules out. Give a "
            "number of folds or a GroupKFold, or remove data.group."
        )
    # A validation set that follows the training set in one table says nothing about time.
    is_pair = isinstance(splitter, PredefinedSplit) and len(cuts) == 1
    if has_holdout and not is_pair and any(_runs_forward(cuts, each) for each in _orders(data)):
        raise shuffled_holdout(splitter)


def shuffled_holdout(splitter: Any) -> InputError:
    return InputError(
        f"{type(splitter).__name__} trains on earlier rows and scores later ones, but the holdout "
        "would be shuffled. Set data.time to a column that orders the rows, such as their number."
    )


def _orders(data: Dataset) -> Iterator[Any]:
    """All that a splitter may order rows by."""
    yield np.arange(len(data))
    if data.group_values is not None:
        yield pd.factorize(data.group_values, sort=True)[0]
    for _, column in data.features.items():
        yield pd.factorize(column, sort=True)[0] if column.dtype.kind == "O" else column.to_numpy()


def _runs_forward(cuts: list[Cut], order: Any) -> bool:
    return all(order[train].max() < order[scored].min() for train, scored in cuts)
