"""A table with its columns in their roles: features, target, weights, groups and time."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.columns import Schema, conform, describe, find_column
from prefect_hpo.data.identity import hash_rows
from prefect_hpo.data.target import Target, read_target
from prefect_hpo.study.schema import DataSpec

LEAST_ROWS = 20
_ID_NAME = re.compile(r"(?i:^(id|index|no|row|key|uuid|unnamed: \d+)$|[_ .-]id$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Dataset:
    """`groups` are hashes. `times` are seconds if `dated`, else the column's own numbers."""

    features: pd.DataFrame
    schema: Schema
    target: Target
    weights: Any = None
    groups: Any = None
    times: Any = None
    dated: bool = False

    def __len__(self) -> int:
        return len(self.features)


def column_named(name: str, table: pd.DataFrame, setting: str) -> str:
    if (found := find_column(name, table.columns)) is None:
        raise unknown(f"column in {setting}:", name, table.columns)
    return found


def labelled_rows(table: pd.DataFrame, spec: DataSpec, notes: list[str]) -> pd.DataFrame:
    """The rows that have a target. What is left out is added to `notes`."""
    target = table[column_named(spec.target, table, "the target")]
    kept = (
        table[target.notna() & (target != "")]
        if target.hasnans or target.dtype.kind == "O"
        else table
    )
    if left_out := len(table) - len(kept):
        notes.append(f"Left out {left_out:,} rows without a target.")
    if len(kept) < LEAST_ROWS:
        raise InputError(
            f"Too few rows: the table has {len(kept)} with a target, and honest scores need at "
            f"least {LEAST_ROWS}. Add rows."
        )
    return kept.reset_index(drop=True)


def build_dataset(
    table: pd.DataFrame,
    spec: DataSpec,
    notes: list[str],
    *,
    classifies: bool | None = None,
    keeps_id_like: bool = False,
) -> Dataset:
    """`table` holds labelled rows only. Columns that are left out are added to `notes`."""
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
    times, dated = _times(table[roles["time"]]) if "time" in roles else (None, False)
    if dated and roles["time"] in schema and schema[roles["time"]]["kind"] == "text":
        schema[roles["time"]] = {"kind": "date", "zone": None}
    if spec.read.missing:
        schema = {n: {**entry, "missing": list(spec.read.missing)} for n, entry in schema.items()}
    return Dataset(
        conform(table, schema),
        schema,
        read_target(table[roles["target"]], spec, classifies),
        _weights(table[roles["weight"]]) if "weight" in roles else None,
        hash_rows(_complete(table[roles["group"]], "group").to_frame())
        if "group" in roles
        else None,
        times,
        dated,
    )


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


def _weights(column: pd.Series) -> Any:
    weights = _converted(column, "weight", {"kind": "number"}).to_numpy()
    if weights.min() < 0 or not weights.any():
        raise InputError(f"The weights in {column.name!r} must be 0 or more, and not all 0.")
    return weights


def _times(column: pd.Series) -> tuple[Any, bool]:
    if describe(column)["kind"] == "number":
        return _converted(column, "time", {"kind": "number"}).to_numpy(), False
    dates = _converted(column, "time", {"kind": "date", "zone": "UTC"})
    return (dates - pd.Timestamp(0)).dt.total_seconds().to_numpy(np.float64), True
