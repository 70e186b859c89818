"""Gives raw rows the types that the user's own table had, for the user's own code."""

from contextlib import suppress
from datetime import time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_dtype_equal, is_string_dtype

from .columns import Schema, select
from .quantities import read_instants, read_numbers
from .text import distinct_texts, respelled, spell


def restore(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The schema's columns in its order. Those that are as training had them are not touched."""
    rows = select(rows, schema).copy(deep=False)
    for dtype, (name, entry) in zip(rows.dtypes.array, schema.items(), strict=True):
        is_settled = dtype.kind in "iufbmM" and is_dtype_equal(dtype, entry["type"])
        is_settled &= not entry.get("missing")
        if not is_settled and (column := restored(given := rows[name], entry)) is not given:
            rows[name] = column
    return rows


def restored(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    """One column of `restore`."""
    column = _in_own_type(column, entry)
    if "null" in entry and column.hasnans:
        # Among objects, an imputer that looks for NaN does not find None.
        return column.where(column.notna(), entry["null"])
    return column


def _in_own_type(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    content = entry.get("content", "string")
    # Such as lists or decimals. A few rows of mixed objects may hold just one kind.
    has_objects = content != "string" and column.dtype == object
    if has_objects and (content.startswith("mixed") or infer_dtype(column) == content):
        return column
    if entry["kind"] == "text" or (content == "string" and is_string_dtype(entry["type"])):
        return _text(column, entry)
    if entry["kind"] == "date":
        return _dates(read_instants(column, entry), entry)
    return with_type(read_numbers(column, entry), entry)


def _text(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    dtype, given = entry["type"], distinct_texts(column)
    texts = respelled(given, entry) if entry["kind"] == "text" else given
    if isinstance(dtype, pd.CategoricalDtype):
        places: dict[str | None, int] = {
            spell(each): place for place, each in enumerate(dtype.categories.tolist())
        }
        codes = np.array([places.get(each, -1) for each in texts.values], dtype=int)
        return pd.Series(pd.Categorical.from_codes(codes[texts.codes], dtype=dtype), column.index)
    if entry.get("content") == "time":
        times = [each and time.fromisoformat(each) for each in texts.values]
        return pd.Series(np.array(times, dtype=object)[texts.codes], column.index, dtype=object)
    is_text = column.dtype != object or infer_dtype(column) == "string"
    if is_dtype_equal(column.dtype, dtype) and is_text and texts.values == given.values:
        return column
    return pd.Series(texts.as_column(), column.index).astype(dtype)


def _dates(dates: pd.Series, entry: dict[str, Any]) -> pd.Series:
    dtype = entry["type"]
    if entry["zone"] is not None and dates.dt.tz is None:
        # An hour that clocks show twice is the first of the two.
        first = np.ones(len(dates), dtype=bool)
        dates = dates.dt.tz_localize(entry["zone"], ambiguous=first, nonexistent="shift_forward")
    if isinstance(dtype, pd.PeriodDtype):
        return dates.dt.to_period(dtype.freq)
    return (dates.dt.date if entry.get("content") == "date" else dates).astype(dtype)


def with_type(numbers: pd.Series, entry: dict[str, Any]) -> pd.Series:
    """The numbers in their column's own type, unless a gap or a value does not fit it."""
    dtype = entry["type"]
    if entry.get("duration"):
        return pd.to_timedelta(numbers.astype("float64"), "s").dt.round("us").astype(dtype)
    if entry.get("content") == "decimal":
        return numbers.map(lambda number: Decimal(spell(number)), na_action="ignore").astype(object)
    if "content" in entry:
        own = {"bool": pd.BooleanDtype(), "int64": pd.Int64Dtype()}.get(entry["dtype"])
        return with_type(numbers, {"type": own or np.dtype(float)}).astype(object)
    with suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):
        typed = numbers.astype(dtype)
        if dtype.kind == "f" or typed.astype("float64").equals(numbers.astype("float64")):
            return typed
    return numbers.astype("float64")
