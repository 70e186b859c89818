"""A table with its columns in their roles: features, target, weights, groups and time."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError, SuspectTableError, unknown
from prefect_hpo.data.identity import hash_rows
from prefect_hpo.data.portable.columns import Schema, as_text, conform, describe, find_column
from prefect_hpo.study.schema import DataSpec, Task

MOST_NUMBERED_CLASSES = 20
LEAST_RATING_LEVELS = 5
RARE_END_SHARE = 0.1
LEAST_ROWS = 20
_ID_NAME = re.compile(r"(?i:^(id|index|no|row|key|uuid|unnamed: \d+)$|[_ .-]id$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Target:
    """The column to predict. `values` are numbers, or positions in the sorted class `labels`."""

    name: str
    task: Task
    values: Any
    labels: Any = None
    positive: int = 1


def read_target(column: pd.Series, spec: DataSpec, classifies: bool | None) -> Target:
    """The target with its task. `classifies` is what the model or the metric implies, if any."""
    name = str(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
        classifies = True if classifies is None else classifies
    entry = describe(column)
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
        return _classes(column, entry, spec)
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
    if entry["kind"] == "text" or (column.astype(float) % 1 != 0).any():
        values = as_text(column).to_numpy(str)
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
    """Columns by role. `groups` are hashes. `times` are seconds if `dated`, else as given."""

    features: pd.DataFrame
    schema: Schema
    target: Target
    weights: Any = None
    groups: Any = None
    times: Any = None
    dated: bool = False

    def __len__(self) -> int:
        return len(self.features)

    def without(self, columns: Collection[str]) -> "Dataset":
        schema = {name: entry for name, entry in self.schema.items() if name not in columns}
        return replace(self, features=self.features[list(schema)], schema=schema)


def column_named(name: str, table: pd.DataFrame, setting: str) -> str:
    if (found := find_column(name, table.columns)) is None:
        raise unknown(f"column in {setting}:", name, table.columns)
    return found


def has_label(target: pd.Series) -> Any:
    return np.asarray(
        target.notna() & (target != "") if target.dtype.kind == "O" else target.notna()
    )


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
    table: pd.DataFrame,
    spec: DataSpec,
    notes: list[str],
    *,
    classifies: bool | None = None,
    keeps_id_like: bool = False,
) -> Dataset:
    """Gives the columns of labelled rows their roles. Those left out are added to `notes`."""
    roles = {
        role: column_named(name, table, f"data.{role}")
        for role in ("target", "id", "group", "weight", "time")
        if (name := getattr(spec, role)) is not None
    }
    if sum(name == roles["target"] for name in roles.values()) > 1:
        raise InputError(f"{roles['target']!r} is the target, so it can have no other role.")
    unused = {column_named(name, table, "data.drop") for name in spec.drop}
    unused |= {name for role, name in roles.items() if role != "time"}
    names = [name for name in table.columns if name not in unused]
    if not keeps_id_like:
        for what, applies in (("id-like", _is_id_like), ("empty", lambda c: c.isna().all())):
            if found := [n for n in names if n != roles.get("time") and applies(table[n])]:
                notes.append(f"Left out {what} columns: {', '.join(found)}.")
                names = [name for name in names if name not in found]
    if not names:
        raise InputError(" ".join(["No column is left to learn from.", *notes, "Add features."]))
    schema = {name: describe(table[name]) for name in names}
    times, dated = read_times(table[roles["time"]]) if "time" in roles else (None, False)
    if dated and roles["time"] in schema and schema[roles["time"]]["kind"] == "text":
        schema[roles["time"]] = {"kind": "date", "zone": None}
    if spec.read.missing:
        schema = {n: {**entry, "missing": list(spec.read.missing)} for n, entry in schema.items()}
    features = conform(table, schema)
    target = read_target(table[roles["target"]], spec, classifies)
    weights = read_weights(table[roles["weight"]]) if "weight" in roles else None
    groups = None
    if "group" in roles:
        groups = hash_rows(_complete(table[roles["group"]], "group").to_frame())
    return Dataset(features, schema, target, weights, groups, times, dated)


def _is_id_like(column: pd.Series) -> bool:
    entry = describe(column)
    named_id = entry.get("dtype") == "int64" and _ID_NAME.search(str(column.name))
    return bool(entry["kind"] == "text" or named_id) and column.nunique() > 0.95 * len(column)


def _complete(column: pd.Series, role: str) -> pd.Series:
    if column.hasnans:
        raise InputError(
            f"The {role} column {column.name!r} has {column.isna().sum():,} gaps, the first in "
            f"row {column.isna().idxmax() + 1}. Fill them, or remove those rows."
        )
    return column


def _converted(column: pd.Series, role: str, entry: dict[str, Any]) -> pd.Series:
    try:
        converted = conform(column.to_frame(), {str(column.name): entry}).iloc[:, 0]
    except ValueError as error:
        raise InputError(f"data.{role}: {error}") from None
    return _complete(converted, role)


def read_weights(column: pd.Series) -> Any:
    weights = _converted(column, "weight", {"kind": "number"}).to_numpy()
    if weights.min() < 0 or not weights.any():
        raise InputError(f"The weights in {column.name!r} must be 0 or more, and not all 0.")
    return weights


def read_times(column: pd.Series) -> tuple[Any, bool]:
    if describe(column)["kind"] == "number":
        return _converted(column, "time", {"kind": "number"}).to_numpy(), False
    dates = _converted(column, "time", {"kind": "date", "zone": "UTC"})
    return (dates - pd.Timestamp(0)).dt.total_seconds().to_numpy(np.float64), True
