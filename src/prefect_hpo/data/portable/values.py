"""Brings text and pandas' many types to the few plain forms that the rest works with."""

import unicodedata
from contextlib import suppress

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

ALWAYS_MISSING = ["", "?"]
# Among text these are labels: NA is Namibia, and None is a kind of garage.
MISSING_AMONG_NUMBERS = (
    r"(?i:n/?a|n\.a\.|-?nan|nat|null|none|<na>)|\\N|#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
    "|-+|[.\u2013\u2014]"
)
FLAGS = {"true": "1", "false": "0"}
LARGEST_EXACT_FLOAT = 2**53


def clean(text: str) -> str:
    """Without differences that nobody sees: outer spaces, no-break spaces and split accents."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def cleaned(values: pd.Series) -> pd.Series:
    """`clean` for a whole column."""
    return values.str.strip() if values.str.isascii().all() else values.map(clean)


def whole_numbers(column: pd.Series) -> pd.Series:
    """Nullable integers as plain integers, or as floats if they have gaps and lose no digit."""
    if not column.hasnans:
        return column.astype(column.dtype.numpy_dtype)
    is_exact = column.between(-LARGEST_EXACT_FLOAT, LARGEST_EXACT_FLOAT).all()
    return column.astype("float64") if is_exact else column


def plain(column: pd.Series) -> pd.Series:
    """The column as numbers, dates, booleans, categories or text."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        values = pa.array(column).to_pandas(integer_object_nulls=True, date_as_object=False)
        return plain(values.set_axis(column.index).rename(column.name))
    if isinstance(dtype, pd.SparseDtype):
        return plain(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if dtype.kind == "m":
        return column.dt.total_seconds()
    if dtype.kind in "iufbM" or isinstance(dtype, pd.CategoricalDtype):
        return column
    if isinstance(dtype, pd.StringDtype):
        return column.astype("str")
    # What fits no one type, such as an integer of 30 digits, is text.
    with suppress(OverflowError, TypeError, ValueError):
        if (typed := _from_objects(column)) is not None:
            return typed
    return column.map(str, na_action="ignore").astype("str")


def _from_objects(column: pd.Series) -> pd.Series | None:
    present = column.dropna()
    kind = infer_dtype(present)
    if kind == "decimal" and all(value.as_tuple().exponent == 0 for value in present):
        whole = [None if pd.isna(value) else int(value) for value in column]
        return _from_objects(pd.Series(whole, dtype=object))
    match kind:
        case "integer":
            return whole_numbers(column.astype("Int64"))
        case "empty" | "floating" | "mixed-integer-float" | "decimal":
            return present.astype("float64").reindex(column.index)
        case "boolean":
            return column.astype("boolean" if column.hasnans else "bool")
        case "date" | "datetime" | "datetime64":
            has_zone = getattr(present.iloc[0], "tzinfo", None) is not None
            return pd.to_datetime(column, utc=has_zone).dt.as_unit("us")
        case "timedelta":
            return pd.to_timedelta(column).dt.total_seconds()
    return None
