"""Tidies names, text and gaps, and the types that frames, Parquet and query results bring."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from prefect_hpo.core.errors import InputError

ALWAYS_MISSING = ["", "?"]
# Among text these are labels: NA is Namibia, and None is a kind of garage.
MISSING_AMONG_NUMBERS = (
    r"(?i:n/?a|n\.a\.|-?nan|nat|null|none|<na>)|\\N|#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
    "|-+|[.\u2013\u2014]"
)
LARGEST_EXACT_FLOAT = 2**53


def clean(text: str) -> str:
    """Without differences that nobody sees: outer spaces, no-break spaces and split accents."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def cleaned(values: pd.Series) -> pd.Series:
    """`clean` for a whole column."""
    return values.str.strip() if values.str.isascii().all() else values.map(clean)


def name_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return clean(name).casefold()


def clean_names(given: Iterable[object]) -> list[str]:
    """Column names as text without outer spaces. An empty one becomes `column_N`."""
    names = [clean(str(name)) or f"column_{number}" for number, name in enumerate(given, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}. Give each a name of its own.")
    return names


def whole_numbers(column: pd.Series) -> pd.Series:
    """Nullable integers as plain integers, or as floats if they have gaps and lose no digit."""
    if not column.hasnans:
        return column.astype(column.dtype.numpy_dtype)
    is_exact = column.between(-LARGEST_EXACT_FLOAT, LARGEST_EXACT_FLOAT).all()
    return column.astype("float64") if is_exact else column


def blank_out(table: pd.DataFrame, markers: Sequence[str]) -> pd.DataFrame:
    """`table` with gaps for the `markers`. A number matches by value: -200 is also -200.0."""
    if not markers:
        return table
    numbers = pd.to_numeric(pd.Series(markers), errors="coerce").dropna()
    table = table.copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind == "i":
            table[name] = whole_numbers(column.astype("Int64").mask(column.isin(numbers)))
        elif column.dtype.kind in "fO":
            table[name] = column.mask(column.isin(numbers if column.dtype.kind == "f" else markers))
    return table


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """An Arrow table as a frame. A named pandas index stays a column."""
    table = table.select(
        [at for at, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    )
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    table = table.rename_columns(clean_names(table.column_names))
    frame = table.to_pandas(ignore_metadata=True, types_mapper=nullable.get, date_as_object=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.Int64Dtype | pd.UInt64Dtype):
            frame[name] = whole_numbers(frame[name])
    return frame


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """The same values, with clean names, a fresh index and only the types that models take."""
    frame = frame.set_axis(clean_names(frame.columns), axis="columns").reset_index(drop=True)
    return pd.DataFrame({name: _plain(column) for name, column in frame.items()}, copy=False)


def _plain(column: pd.Series) -> pd.Series:
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _plain(from_arrow(pa.table({"values": pa.array(column)}))["values"])
    if isinstance(dtype, pd.SparseDtype):
        return _plain(column.sparse.to_dense())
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
