"""Reads a column of numbers or dates as a model's schema describes it, one value at a time.

No value's reading depends on its neighbours: it has one meaning, or is refused.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from . import parsing
from .text import as_text
from .values import ALWAYS_MISSING, FLAGS, MISSING_AMONG_NUMBERS, cleaned, plain

# The days that spreadsheets count for the years 1927 to 2119. Other numbers are no dates.
SERIALS = (10_000, 80_000)
_SERIAL_ORIGIN = pd.Timestamp("1899-12-30")


def read_numbers(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    """The column in a numeric type. Whole numbers keep every digit."""
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "iufb":
        given, column = column, _plain_values(column)
        if column.dtype.kind not in "iufb":
            column = _numbers_from_text(given, entry)
    if markers := entry.get("missing"):
        is_marker = column.isin(pd.to_numeric(pd.Series(markers), errors="coerce").dropna())
        column = column.mask(is_marker) if is_marker.any() else column
    return column


def as_floats(column: pd.Series, entry: dict[str, Any]) -> Any:
    """The numbers as an array, with a gap for any that is infinite."""
    column = read_numbers(column, entry)
    gaps = {} if isinstance(column.dtype, np.dtype) else {"na_value": np.nan}
    return finite(column.to_numpy(np.float64, **gaps), entry)


def finite(numbers: Any, entry: dict[str, Any]) -> Any:
    if entry.get("single"):  # As text, 0.1 is not the number that training saw.
        with np.errstate(over="ignore"):
            numbers = numbers.astype(np.float32).astype(np.float64)
    is_infinite = np.isinf(numbers)
    return np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers


def _plain_values(column: pd.Series) -> pd.Series:
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return plain(column.astype(object) if is_categorical else column)


def _filled_text(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    """The values that are no gaps, as clean text by position."""
    text = cleaned(as_text(column).reset_index(drop=True).dropna())
    is_gap = text.isin([*ALWAYS_MISSING, *entry.get("missing", ())])
    return text[~(is_gap | text.str.fullmatch(MISSING_AMONG_NUMBERS))]


def _spread(parts: list[pd.Series], like: pd.Series) -> pd.Series:
    """One column from parts that are indexed by position."""
    joined = pd.concat([part for part in parts if len(part)] or parts[:1])
    return joined.reindex(range(len(like))).set_axis(like.index).rename(like.name)


def _refuse(text: pd.Series, why: str) -> None:
    if len(text):
        place = f"Column {text.name!r}, row {text.index[0] + 1}"
        raise ValueError(f"{place}: {text.iloc[0][:60]!r} {why}.")


def _numbers_from_text(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    text = _filled_text(column, entry)
    text = text.where(~text.str.lower().isin(FLAGS), text.str.lower().map(FLAGS))
    by_point, by_comma = parsing.are_numbers(text, "."), parsing.are_numbers(text, ",")
    both = by_point & by_comma & text.str.contains("[.,]")
    if column.dtype == object:  # A number among text has no spelling to doubt.
        both &= np.array([isinstance(each, str) for each in column.iloc[text.index]], bool)
    has_point, mark = text.str.contains(".", regex=False), entry.get("decimal")
    # Where training wrote 1.250.000 or 1.250,5, a point may group thousands.
    groups = both & has_point & bool(mark == "," and entry.get("thousands"))
    is_unsure = (both & ~has_point & (mark is None)) | (groups & (entry.get("dtype") != "int64"))
    _refuse(text[is_unsure], "can be read in more than one way. Send it as a number")
    by_comma &= ~by_point | groups | (both & ~has_point & (mark == ","))
    by_point &= ~by_comma
    parts = [_parsed(text[by_point], "."), _parsed(text[by_comma], ",")]
    rest = text[~(by_point | by_comma)]
    if entry.get("duration") and len(rest):
        parts.append(pd.to_timedelta(rest, errors="coerce").dt.total_seconds().dropna())
        rest = rest.drop(parts[-1].index)
    _refuse(rest, "is not a number")
    return _spread(parts, column)


def _parsed(text: pd.Series, mark: str) -> pd.Series:
    whole = parsing.parse_numbers(text, mark)
    # An exponent makes floats of integers that are too long for 64 bits.
    return parsing.parse_numbers(text + "e0", mark) if whole is None else whole


def read_dates(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    """The column's times as clocks in the model's zone show them. One without a zone is there."""
    dates = read_instants(column, entry)
    return (dates if dates.dt.tz is None else dates.dt.tz_localize(None)).astype("datetime64[us]")


def read_instants(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    """As `read_dates`, but with the model's zone still on times that all came with one."""
    zone = entry.get("zone")
    if column.dtype.kind != "M" or isinstance(column.dtype, pd.ArrowDtype):
        column = _plain_values(column)
    if column.dtype.kind != "M":
        column = _dates_from_text(column, entry)
    return column if getattr(column.dtype, "tz", None) is None else column.dt.tz_convert(zone)


def _dates_from_text(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    if isinstance(column.dtype, pd.StringDtype) and not entry.get("missing"):
        dates = parsing.iso_dates(column)
        if dates is not None:
            return dates.set_axis(column.index).rename(column.name)
    text = _filled_text(column, entry)
    if isinstance(entry.get("type"), pd.PeriodDtype):
        _refuse(text[text.str.fullmatch("[0-9]{5,}")], "is not a period such as 2024-12")
        with suppress(ValueError):
            return _spread([text.astype(entry["type"]).dt.to_timestamp()], column)
    days = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype("float64")
    days = days[days.between(*SERIALS)]
    parts = [(_SERIAL_ORIGIN + pd.to_timedelta(days, "D").dt.round("s")).dt.as_unit("us")]
    text = text.drop(days.index)
    _refuse(text[text.str.fullmatch("[0-9]{1,7}")], "is not a date such as 2024-12-31")
    has_zone = parsing.have_zone(text)
    parts.append(_written_dates(text[~has_zone], entry, utc=False))
    zoned = _written_dates(text[has_zone], entry, utc=True)
    if len(zoned) and len(zoned) == len(text) + len(days):
        return _spread([zoned], column)
    return _spread([*parts, zoned.dt.tz_convert(entry.get("zone")).dt.tz_localize(None)], column)


def _written_dates(text: pd.Series, entry: dict[str, Any], utc: bool) -> pd.Series:
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=utc).dt.as_unit("us")
    rest = text[dates.isna()]
    rest = rest[parsing.look_like_dates(rest)]
    if len(rest):
        readings = pd.DataFrame(parsing.parse_dates(rest))
        if (order := entry.get("date_order")) in readings:
            dates = dates.fillna(readings[order])
        is_unsure = dates[rest.index].isna() & (readings.nunique(axis="columns") > 1)
        _refuse(rest[is_unsure], "is not a date with one meaning. Write it as in 2024-12-31")
        for _, reading in readings.items():
            dates = dates.fillna(reading)
    _refuse(text[dates.isna()], "is not a date such as 2024-12-31")
    return dates
