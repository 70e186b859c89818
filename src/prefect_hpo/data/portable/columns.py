"""Brings raw rows to the columns and types that a model was trained on.

This file is saved with every model and runs where prefect-hpo is not installed, so it imports
nothing from the package, and a schema is plain data.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

Schema = dict[str, dict[str, Any]]
_BLANKS = ["", "?", "na", "n/a", "nan", "nat", "null", "none"]
_FLAGS = {"true": "1", "false": "0"}


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column with this name, or else the only one that differs just in case or spaces."""
    names = list(columns)
    if name in names:
        return name
    alike = [each for each in names if each.casefold().split() == name.casefold().split()]
    return alike[0] if len(alike) == 1 else None


def describe(column: pd.Series) -> dict[str, Any]:
    """A column's entry in a schema."""
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content in ("datetime64", "datetime", "date"):
        zone = getattr(column.dtype, "tz", None)
        return {"kind": "date", "zone": zone and str(zone)}
    if content in ("boolean", "integer"):
        return {"kind": "number", "dtype": "bool" if content == "boolean" else "int64"}
    if content in ("floating", "mixed-integer-float", "decimal", "empty", "timedelta64"):
        return {"kind": "number", "dtype": "float64"}
    if content == "categorical":
        return {"kind": "text", "categories": as_text(column.cat.categories.to_series()).tolist()}
    entry: dict[str, Any] = {"kind": "text", "dtype": "object" if column.dtype == object else "str"}
    spellings = as_text(column.head(1000)).dropna().unique().tolist()
    if flags := [each for each in spellings if each.lower() in _FLAGS]:
        entry["flags"] = flags
    return entry


def conform(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The schema's columns in its order, as floats, text and dates without a time zone."""
    rows = rows.rename(columns=str).reset_index(drop=True)
    found = {name: find_column(name, rows.columns) for name in schema}
    if missing := [name for name, column in found.items() if column is None]:
        raise ValueError(f"The model needs columns that the rows lack: {', '.join(missing)}.")
    columns = {}
    for name, entry in schema.items():
        column = _without_markers(rows[found[name]], entry.get("missing", []))
        if entry["kind"] == "number":
            columns[name] = _as_numbers(column)
        elif entry["kind"] == "date":
            columns[name] = _as_dates(column, entry["zone"])
        else:
            columns[name] = _spelled_as_trained(as_text(column), entry.get("flags", []))
    return pd.DataFrame(columns)


def as_text(column: pd.Series) -> pd.Series:
    """Text in which 7 and 7.0 agree, since one gap turns a column of integers into floats."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(
            lambda v: str(int(v)) if isinstance(v, float) and v.is_integer() else str(v),
            na_action="ignore",
        )
    text = column.astype("str")
    return text.mask(text == "")


def _without_markers(column: pd.Series, markers: list[str]) -> pd.Series:
    """What meant a gap in the training file, such as -200, means one in new rows too."""
    if not markers:
        return column
    if pd.api.types.is_numeric_dtype(column):
        return column.mask(column.isin(pd.to_numeric(pd.Series(markers), errors="coerce")))
    return column.mask(as_text(column).str.strip().isin(markers))


def _spelled_as_trained(text: pd.Series, flags: list[str]) -> pd.Series:
    """JSON's true and a spreadsheet's TRUE are the category that the training file spelled."""
    if not flags:
        return text
    respelled = text.str.lower().map({each.lower(): each for each in flags})
    return text.where(text.isin(flags) | respelled.isna(), respelled)


def _as_numbers(column: pd.Series) -> pd.Series:
    if pd.api.types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if not pd.api.types.is_numeric_dtype(column):
        text = _without_blanks(column).str.lower().replace(_FLAGS)
        _refuse_unread(text, pd.to_numeric(text, errors="coerce"), "a number")
        column = text
    numbers = column.astype("float64")
    return numbers.where(np.isfinite(numbers))


def _as_dates(column: pd.Series, zone: str | None) -> pd.Series:
    if not pd.api.types.is_datetime64_any_dtype(column):
        text = _without_blanks(column)
        has_offset = text.str.contains(r":\d\d.*(?:Z|[+-]\d\d:?\d\d)$").any()
        column = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=bool(has_offset))
        _refuse_unread(text, column, "a date such as 2024-12-31")
    if column.dt.tz is not None:
        column = column.dt.tz_convert(zone or "UTC").dt.tz_localize(None)
    return column.astype("datetime64[us]")


def _without_blanks(column: pd.Series) -> pd.Series:
    text = as_text(column).str.strip()
    return text.mask(text.str.lower().isin(_BLANKS))


def _refuse_unread(text: pd.Series, read: pd.Series, expected: str) -> None:
    unread = text[read.isna() & text.notna()]
    if len(unread):
        place = f"Column {text.name!r}, row {unread.index[0] + 1}"
        raise ValueError(f"{place}: {unread.iloc[0]!r} is not {expected}.")
