"""Tidies names, text and gaps, and the types that frames, Parquet and query results bring."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import pandas as pd
import pyarrow as pa

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.portable.values import clean, plain, whole_numbers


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


def columns_among(columns: Collection[str], names: Iterable[str]) -> set[str]:
    """The columns that `names` mean, in any case."""
    wanted = set(map(name_key, names))
    return {column for column in columns if name_key(column) in wanted} if wanted else set()


def text_columns(columns: Collection[str], names: Collection[str]) -> set[str]:
    """The columns that `data.read.text` names, each of which must exist."""
    for name in names:
        if not columns_among(columns, [name]):
            raise unknown("column in data.read.text", name, columns)
    return columns_among(columns, names)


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


def named_columns(table: pa.Table) -> pa.Table:
    """An Arrow table with clean names. A pandas index stays a column only if it has a name."""
    table = table.select(
        [at for at, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    )
    return table.rename_columns(clean_names(table.column_names))


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """An Arrow table as a frame whose integers keep their digits beside gaps."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = table.to_pandas(ignore_metadata=True, types_mapper=nullable.get, date_as_object=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.Int64Dtype | pd.UInt64Dtype):
            frame[name] = whole_numbers(frame[name])
    return frame


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """The same values, with clean names, a fresh index and only the types that models take."""
    frame = frame.set_axis(clean_names(frame.columns), axis="columns").reset_index(drop=True)
    return pd.DataFrame({name: plain(column) for name, column in frame.items()}, copy=False)
