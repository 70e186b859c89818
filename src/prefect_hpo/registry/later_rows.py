"""The rows of a table that came after a version, in that version's terms."""

from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.dataset import Dataset, Target, has_label, read_times, read_weights
from prefect_hpo.data.identity import hash_rows, identities
from prefect_hpo.data.known_rows import KnownRows, is_among, surplus
from prefect_hpo.data.portable.columns import conform, find_column, select
from prefect_hpo.data.portable.text import as_text
from prefect_hpo.data.splits import thinned
from prefect_hpo.registry.stored import StoredVersion

MOST_ROWS = 10_000
MOST_HASHED_ROWS = 100_000
MOST_EQUAL_ROWS = 0.1
LEAST_OVERLAP = 0.7


def _column(table: pd.DataFrame, name: str | None) -> pd.Series | None:
    found = name and find_column(name, table.columns)
    return table[found] if found else None


def _times(version: StoredVersion, column: pd.Series) -> Any:
    return read_times(column, version.inputs.get(str(column.name)))[0]


def new_rows(version: StoredVersion, table: pd.DataFrame) -> pd.DataFrame:
    """The rows that a version has not trained on, with the newest last."""
    record, known = version.served.lineage.record, version.known
    until = version.table.record.until if version.table else record.trained_until
    column = _column(table, record.time)
    is_ordered = column is not None and until is not None
    if column is not None and until is not None:
        table = table[column.notna()]
        times = _times(version, table[column.name]) if len(table) else np.zeros(0)
        later = np.flatnonzero(times > until)
        table = table.iloc[later[np.argsort(times[later], kind="stable")]]
    if not len(table) or not all(find_column(name, table.columns) for name in known.columns):
        return table
    if not is_ordered and pd.Series(known.features).duplicated().mean() > MOST_EQUAL_ROWS:
        # Where equal rows are common, only their counts tell, and only in the whole table.
        is_new = surplus(identities(table, known.columns), known.features)
        return table[is_new] if np.sum(~is_new) > LEAST_OVERLAP * len(known) else table
    # New rows are most often last, but may be anywhere.
    places = np.arange(len(table))
    table = table.iloc[np.union1d(thinned(places, MOST_HASHED_ROWS), places[-MOST_ROWS:])]
    return table[~is_among(identities(table, known.columns), known.features)]


def scorable(version: StoredVersion, labelled: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that can be scored, and the labels of those with a class that the version lacks."""
    record, labels = version.served.lineage.record, version.served.predictor.labels
    if (
        weights := _column(labelled, version.table.record.data["weight"] if version.table else None)
    ) is not None:
        labelled = labelled[weights.notna()]
    column = _column(labelled, record.target)
    if column is None or labels is None or not len(labelled):
        return labelled, pd.Series()
    is_known = _codes(labels, column) >= 0
    return labelled[is_known], as_text(column[~is_known])


def _codes(labels: Any, column: pd.Series) -> Any:
    if labels.dtype.kind == "U" and len(set(bare := np.char.strip(labels))) == len(labels):
        labels, column = bare, as_text(column).str.strip()  # A file's reader strips them.
    # Hashes agree however a file spells a class, as 1, 1.0 or true.
    return pd.Index(hash_rows(pd.DataFrame(labels))).get_indexer(hash_rows(column.to_frame()))


def by_label(version: StoredVersion, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The newest rows with a label and without, but for those that the version passed over."""
    target, files = version.served.lineage.record.target, version.table
    labels = _column(rows, target)
    is_labelled = np.zeros(len(rows), bool) if labels is None else has_label(labels)
    labelled, others = rows[is_labelled].tail(MOST_ROWS), rows[~is_labelled].tail(MOST_ROWS)
    if files is None:
        return labelled, others
    columns = files.known.columns
    if len(files.suspect) and len(labelled):
        parts = identities(labelled, columns), identities(labelled, [target])
        hashes: Any = KnownRows.of(columns, *parts).labelled
        labelled = labelled[~is_among(hashes, files.suspect)]
    if len(files.unlabelled) and len(others):
        others = others[~is_among(identities(others, columns), files.unlabelled)]
    return labelled, others


def as_dataset(version: StoredVersion, rows: pd.DataFrame) -> Dataset:
    """Labelled rows in the terms of a version, whichever classes they happen to have."""
    record, labels = version.served.lineage.record, version.served.predictor.labels
    roles = version.table.record.data if version.table else {}
    column: Any = _column(rows, record.target)
    if labels is None:
        try:
            values = conform(rows, {record.target: {"kind": "number"}}).iloc[:, 0].to_numpy()
        except ValueError as error:
            raise InputError(f"{error} The champion predicts numbers.") from None
        target = Target(record.target, "regression", values)
    else:
        names = [str(each) for each in labels.tolist()]
        positive = (
            names.index(str(roles["positive"])) if roles.get("positive") is not None else None
        )
        task: Any = record.task
        target = Target(record.target, task, _codes(labels, column), labels, positive)
    weights, groups, times = (
        _column(rows, n) for n in (roles.get("weight"), record.group, record.time)
    )
    return Dataset(
        version.served.predictor.conform(rows),
        select(rows, version.inputs),
        version.inputs,
        target,
        None if weights is None else read_weights(weights),
        None if groups is None else hash_rows(groups.to_frame()),
        None if times is None else _times(version, times),
        group_values=None if groups is None else groups.to_numpy(),
    )
