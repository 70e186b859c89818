"""A schema says what each of a model's inputs is. By it, raw rows become plain features."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from .quantities import as_floats, finite, read_dates
from .text import Texts, distinct_texts, learn_text, respelled, tidied
from .values import LARGEST_EXACT_FLOAT, plain

Schema = dict[str, dict[str, Any]]


def _name_key(name: str) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", name).casefold().split())


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column with this name, or else the only one that differs just in case or spaces."""
    return name if name in columns else find_columns([name], columns)[0]


def find_columns(names: Iterable[str], columns: Iterable[str]) -> list[str | None]:
    """`find_column` for many names."""
    present = set(columns)
    if present.issuperset(names := list(names)):
        return list(names)
    alike: dict[tuple[str, ...], str | None] = {}
    for column in present:
        alike[_name_key(column)] = None if _name_key(column) in alike else column
    return [name if name in present else alike.get(_name_key(name)) for name in names]


def describe(column: pd.Series) -> dict[str, Any]:
    """A column's `kind`, with a date's `zone` or a number's plain `dtype`."""
    dtype = plain(column).dtype
    if dtype.kind == "M":
        return {"kind": "date", "zone": getattr(dtype, "tz", None)}
    if dtype.kind in "iufb":
        return {"kind": "number", "dtype": {"b": "bool", "f": "float64"}.get(dtype.kind, "int64")}
    return {"kind": "text"}


def learn(
    given: pd.Series, typed: pd.Series | None = None, written: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A column's entry in a schema. `typed` has the numbers or dates that its text stands for.

    `written` says how its source spelled it: `decimal`, `date_order` and `missing` as in
    `data.read`, and whether it is `worded`, with more in it than bare numbers. The entry adds the
    user's own `type` and, for a column of objects, its `content` and the `null` in its gaps.
    """
    column = given if typed is None else typed
    entry = {**describe(column), **(written or {}), "type": given.dtype}
    if given.dtype == object:
        entry["content"], entry["null"] = (
            infer_dtype(given),
            next(iter(given[given.isna()]), np.nan),
        )
    if entry["kind"] == "text":
        return entry | learn_text(column, entry.get("missing", ()))
    if entry["kind"] == "number":
        entry["duration"] = given.dtype.kind == "m" or entry.get("content") == "timedelta"
        entry["single"] = given.dtype.kind == "f" and plain(given).dtype.itemsize == 4
        if entry["dtype"] == "int64" or entry.get("decimal") == ",":
            largest = np.fmax.reduce(np.abs(as_floats(column, entry)), initial=0.0)
            entry["thousands"] = bool(largest >= 1000)
            entry["long"] = bool(largest >= LARGEST_EXACT_FLOAT)
    return entry


def as_frame(rows: Any, names: list[str]) -> pd.DataFrame:
    """Records, columns, one row or an array as a frame. Columns without names get these."""
    if isinstance(rows, pd.Series):
        rows = rows.to_frame() if [rows.name] == names else rows.to_dict()
    if isinstance(rows, dict) and not any(np.ndim(each) for each in rows.values()):
        rows = [{name: np.asarray(each).item() for name, each in rows.items()}]
    if not isinstance(rows, pd.DataFrame):
        rows = rows.to_pandas() if hasattr(rows, "to_pandas") else pd.DataFrame(rows)
    is_unnamed = isinstance(rows.columns, pd.RangeIndex) and rows.shape[1] == len(names)
    is_unnamed = is_unnamed and set(map(str, rows.columns)) != set(names)
    return rows.set_axis(names, axis=1) if is_unnamed else rows


def select(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The schema's columns under its names and in its order."""
    names, given = list(schema), rows.columns.tolist()
    if given == names:
        return rows
    places = {str(name): place for place, name in enumerate(given)}
    found = find_columns(names, places)
    if missing := [name for name, column in zip(names, found, strict=True) if column is None]:
        raise ValueError(f"The model needs columns that the rows lack: {', '.join(missing)}.")
    return rows.take([places[str(each)] for each in found], axis=1).set_axis(names, axis=1)


def read_features(rows: pd.DataFrame, schema: Schema) -> dict[str, Any]:
    """Each input as an array of floats, as `Texts`, or as an array of times without a zone."""
    rows, entries = select(rows, schema), list(schema.items())
    # One call for all bare numbers, since a column of a frame costs more to fetch than to read.
    bare = [
        place
        for place, (dtype, (_, entry)) in enumerate(zip(rows.dtypes.array, entries, strict=True))
        if isinstance(dtype, np.dtype) and dtype.kind in "iufb"
        if entry["kind"] == "number" and not entry.get("missing") and not entry.get("single")
    ]
    block = finite(rows.take(bare, axis=1).to_numpy(np.float64), {}).T
    features: dict[str, Any] = dict.fromkeys(schema)
    features.update((entries[place][0], row) for place, row in zip(bare, block, strict=True))
    for name, entry in entries:
        if features[name] is not None:
            continue
        if entry["kind"] == "number":
            features[name] = as_floats(rows[name], entry)
        elif entry["kind"] == "date":
            features[name] = read_dates(rows[name], entry).to_numpy()
        else:
            features[name] = tidied(respelled(distinct_texts(rows[name]), entry))
    return features


def conform(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The schema's columns in its order, as floats, clean text and dates without a zone."""
    features = read_features(rows, schema).items()
    return pd.DataFrame({n: f.as_column() if isinstance(f, Texts) else f for n, f in features})
