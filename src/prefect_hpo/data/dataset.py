"""A table with its columns in their roles: features, target, weights, groups and time."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError, SuspectTableError, unknown
from prefect_hpo.data.identity import hash_rows
from prefect_hpo.data.novelty import marks_of
from prefect_hpo.data.portable.columns import Schema, conform, describe, find_column, learn
from prefect_hpo.data.portable.text import as_text, words_per_value
from prefect_hpo.data.portable.values import plain
from prefect_hpo.data.reading import typed_text
from prefect_hpo.data.tables.conversion import Spellings
from prefect_hpo.study.schema import DataSpec, Task
from prefect_hpo.study.settings import to_seconds

MOST_NUMBERED_CLASSES = 20
LEAST_RATING_LEVELS = 5
RARE_END_SHARE = 0.1
LEAST_ROWS = 20
LEAST_FREE_TEXT_WORDS = 3
_ID_NAME = re.compile(r"(?i:^(id|index|no|row|key|uuid|unnamed: \d+)$|[_ .-]id$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Target:
    """The column to predict. `values` are numbers, or positions in the sorted class `labels`.

    `chosen` is the position of the class that the study names as positive. `categories` is the
    type of a target that came as a categorical.
    """

    name: str
    task: Task
    values: Any
    labels: Any = None
    chosen: int | None = None
    categories: Any = None

    @property
    def positive(self) -> int:
        return 1 if self.chosen is None else self.chosen

    def as_given(self, rows: Any, index: pd.Index) -> pd.Series:
        """These rows' labels, for the user's own code."""
        values = self.values[rows]
        values = values if self.labels is None else self.labels[values]
        return pd.Series(values, index, self.categories, self.name)


def read_target(column: pd.Series, spec: DataSpec, classifies: bool | None) -> Target:
    """The target with its task. `classifies` is what the model or the metric implies, if any."""
    name = str(column.name)
    if isinstance(categories := column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
        classifies = True if classifies is None else classifies
    entry = describe(column := plain(column))
    if entry["kind"] == "date":
        raise InputError(f"The target {name!r} holds dates. Predict a number or a class.")
    if column.nunique() < 2:
        raise SuspectTableError(
            f"The target {name!r} has only one class or value, {column.tolist()[0]!r}, so there "
            "is nothing to learn. Check the column and any filter on the rows."
        )
    if spec.task is not None:
        classifies = spec.task != "regression"
    if classifies is None:
        classifies = entry["kind"] == "text" or _looks_like_classes(column.to_numpy(float))
    if classifies:
        target = _classes(column, entry, spec)
        is_own = pd.Index(target.labels).isin(getattr(categories, "categories", [])).all()
        return replace(target, categories=categories) if is_own else target
    if spec.positive is not None:
        raise InputError("data.positive names a class, but this is a regression. Remove it.")
    try:
        numbers = conform(column.to_frame(), {name: {"kind": "number"}})[name].to_numpy()
    except ValueError as error:
        raise InputError(f"{error} A regression, by its model or metric, needs numbers.") from None
    if np.isnan(numbers).any():
        raise InputError(f"The target {name!r} holds an infinite value. Remove that row.")
    return Target(name, "regression", numbers)


def _looks_like_classes(numbers: Any) -> bool:
    levels, counts = np.unique(numbers, return_counts=True)
    if len(levels) == 2:
        return True
    if len(levels) > min(MOST_NUMBERED_CLASSES, len(numbers) / 2) or (levels % 1).any():
        return False
    # Ratings and counts rise to one peak and thin out at both ends; class numbers do not.
    rises = np.diff(counts) > 0
    is_bell = rises[0] and not (~rises[:-1] & rises[1:]).any()
    thin_ends = max(counts[0], counts[-1]) < RARE_END_SHARE * counts.max()
    return not (len(levels) >= LEAST_RATING_LEVELS and is_bell and thin_ends)


def _classes(column: pd.Series, entry: dict[str, Any], spec: DataSpec) -> Target:
    if entry["kind"] == "text":
        values = as_text(column).to_numpy(str)
    elif (column.astype(float) % 1 != 0).any():
        values = column.to_numpy(float)
    else:
        # One gap in the file makes floats of whole numbers; the labels are still 0 and 1.
        values = column.to_numpy(bool if entry["dtype"] == "bool" else np.int64)
    labels, codes = np.unique(values, return_inverse=True)
    name = str(column.name)
    if len(labels) > max(len(values) / 2, 2):
        raise InputError(
            f"The target {name!r} has {len(labels):,} classes in {len(values):,} rows, too few "
            "rows a class. If it should hold numbers, correct them and set data.task: regression."
        )
    task: Task = "binary" if len(labels) == 2 else "multiclass"
    if spec.task == "binary" != task:
        raise InputError(f"data.task is binary, but {name!r} has {len(labels)} classes.")
    if spec.positive is None:
        return Target(name, task, codes, labels)
    names = [str(each) for each in labels.tolist()]
    if task != "binary":
        raise InputError(f"data.positive is for two classes, and {name!r} has {len(labels)}.")
    if str(spec.positive) not in names:
        raise unknown("class in data.positive:", spec.positive, names)
    return Target(name, task, codes, labels, names.index(str(spec.positive)))


@dataclass(frozen=True)
class Dataset:
    """Columns by role. `features` are plain, and models and scorers take them from `given`.

    `given` is indexed by each row's position among the `source_rows` of the user's table. `groups`
    are hashes of the `group_values`. `times` and `gap` are seconds if `dated`, else as given.
    """

    features: pd.DataFrame
    given: pd.DataFrame
    schema: Schema
    target: Target
    weights: Any = None
    groups: Any = None
    times: Any = None
    dated: bool = False
    gap: float = 0.0
    group_values: Any = None
    source_rows: int = 0

    def __len__(self) -> int:
        return len(self.features)

    def without(self, columns: Collection[str]) -> "Dataset":
        schema = {name: entry for name, entry in self.schema.items() if name not in columns}
        names = list(schema)
        return replace(self, features=self.features[names], given=self.given[names], schema=schema)


@dataclass(frozen=True)
class Needs:
    """What a study's models and metric ask of its table.

    `classifies` is what they imply, if anything. One of them `encodes` its columns, one must get
    `every_column`, and code of the user's gets the user's `own_columns`.
    """

    classifies: bool | None = None
    encodes: bool = True
    every_column: bool = False
    own_columns: bool = False


def column_named(name: str, table: pd.DataFrame, setting: str) -> str:
    if (found := find_column(name, table.columns)) is None:
        raise unknown(f"column in {setting}:", name, table.columns)
    return found


def has_label(target: pd.Series) -> Any:
    if (target := plain(target)).dtype.kind == "O":
        return np.asarray(as_text(target).str.strip().fillna("") != "")
    return np.asarray(target.notna())


def labelled_rows(table: pd.DataFrame, spec: DataSpec, notes: list[str]) -> pd.DataFrame:
    """The rows that have a target, under their own index. What is left out is added to `notes`."""
    labelled = has_label(table[column_named(spec.target, table, "the target")])
    kept = table if labelled.all() else table[labelled]
    if left_out := len(table) - len(kept):
        notes.append(f"Left out {left_out:,} rows without a target.")
    if len(kept) < LEAST_ROWS:
        raise SuspectTableError(
            f"Too few rows: the table has {len(kept)} with a target, and honest scores need at "
            f"least {LEAST_ROWS}. Add rows."
        )
    return kept


def build_dataset(
    source: pd.DataFrame,
    table: pd.DataFrame,
    spec: DataSpec,
    notes: list[str],
    spellings: Spellings,
    needs: Needs,
) -> Dataset:
    """Gives roles to the columns of `table`, which has the labelled rows of the `source`.

    What is left out, or read as other than text, is added to `notes`.
    """
    roles = {
        role: column_named(name, table, f"data.{role}")
        for role in ("target", "id", "group", "weight", "time")
        if (name := getattr(spec, role)) is not None
    }
    if sum(name == roles["target"] for name in roles.values()) > 1:
        raise InputError(f"{roles['target']!r} is the target, so it can have no other role.")
    unused = {column_named(name, table, "data.drop") for name in spec.drop}
    unused |= {name for role, name in roles.items() if role != "time"}
    columns = {name: column for name, column in table.items() if name not in unused}
    time = roles.get("time")
    encoded = [name for name in columns if needs.encodes or name == time]
    try:
        typed, found = typed_text(table, spec.read, encoded)
    except InputError as error:
        raise SuspectTableError(str(error)) from None
    if as_numbers := [name for name in typed if name != time]:
        notes.append(f"Read as numbers or dates, though they hold text: {', '.join(as_numbers)}.")
    if not needs.every_column:
        for what, applies in (("id-like", _is_id_like), ("empty", lambda c: c.isna().all())):
            if gone := [n for n, c in columns.items() if n != time and applies(typed.get(n, c))]:
                notes.append(f"Left out {what} columns: {', '.join(gone)}.")
                columns = {name: columns[name] for name in columns if name not in gone}
    if not columns:
        raise InputError(" ".join(["No column is left to learn from.", *notes, "Add features."]))
    markers = {"missing": list(spec.read.missing)} if spec.read.missing else {}
    written = {**spellings, **found}
    schema = {
        name: learn(column, typed.get(name), {**written.get(name, {}), **markers})
        for name, column in columns.items()
    }
    times, dated = (None, False) if time is None else read_times(table[time], written.get(time))
    if dated and time in schema and schema[time]["kind"] == "text":
        schema[time] |= {"kind": "date", "zone": None}
    features = conform(table, schema)
    for name, entry in schema.items():
        if entry["kind"] == "text" and (marks := marks_of(features[name])) is not None:
            entry["marks"] = marks
    groups = _complete(table[roles["group"]], "group") if "group" in roles else None
    return Dataset(
        features,
        table[list(schema)] if needs.own_columns else features.set_axis(table.index),
        schema,
        read_target(table[roles["target"]], spec, needs.classifies),
        read_weights(table[roles["weight"]]) if "weight" in roles else None,
        None if groups is None else hash_rows(groups.to_frame()),
        times,
        dated,
        _gap(spec.gap or 0.0, dated),
        None if groups is None else groups.to_numpy(),
        len(source),
    )


def _gap(span: float | str, dated: bool) -> float:
    if span and dated != isinstance(span, str):
        form = "a span such as 7d" if dated else "a plain number"
        held = "dates" if dated else "numbers"
        raise InputError(f"The time column holds {held}, so data.gap must be {form}.")
    return to_seconds(span)


def _is_id_like(column: pd.Series) -> bool:
    entry = describe(column := plain(column))
    named_id = entry.get("dtype") == "int64" and _ID_NAME.search(str(column.name))
    if not (entry["kind"] == "text" or named_id) or column.nunique() <= 0.95 * len(column):
        return False
    return words_per_value(column) < LEAST_FREE_TEXT_WORDS


def _complete(column: pd.Series, role: str) -> pd.Series:
    if column.hasnans:
        raise InputError(
            f"The {role} column {column.name!r} has {column.isna().sum():,} gaps, the first in "
            f"row {column.isna().idxmax() + 1}. Fill them, or remove those rows."
        )
    return column


def _converted(column: pd.Series, role: str, entry: dict[str, Any]) -> pd.Series:
    try:
        converted = (
            conform(column.to_frame(), {str(column.name): entry}).iloc[:, 0].set_axis(column.index)
        )
    except ValueError as error:
        raise InputError(f"data.{role}: {error}") from None
    return _complete(converted, role)


def read_weights(column: pd.Series) -> Any:
    weights = _converted(column, "weight", {"kind": "number"}).to_numpy()
    if weights.min() < 0 or not weights.any():
        raise InputError(f"The weights in {column.name!r} must be 0 or more, and not all 0.")
    return weights


def read_times(column: pd.Series, written: Mapping[str, Any] | None = None) -> tuple[Any, bool]:
    """The times, and whether they are dates. `written` is as in the column's schema entry."""
    if describe(column)["kind"] == "number" and (written or {}).get("kind") != "date":
        return _converted(column, "time", {"kind": "number"}).to_numpy(), False
    dates = _converted(column, "time", {**(written or {}), "kind": "date", "zone": "UTC"})
    return (dates - pd.Timestamp(0)).dt.total_seconds().to_numpy(np.float64), True
