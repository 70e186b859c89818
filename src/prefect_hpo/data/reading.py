"""Reads a table from any source."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.tables.cleaning import blank_out, clean_names, from_arrow, name_key, tidy
from prefect_hpo.data.tables.conversion import Converter
from prefect_hpo.data.tables.fetching import Address, call_function, fetch_files, run_query
from prefect_hpo.data.tables.formats import Sheet, open_file, refuse_options
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.sources import ReadOptions, SqlSource, describe

KINDS = {**dict.fromkeys("iuf", "numbers"), "b": "booleans", "M": "dates"}
FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")


def read_table(
    source: str | SqlSource | pd.DataFrame,
    options: ReadOptions | None = None,
    *,
    folder: str = ".",
    as_text: Collection[str] = (),
    secret: Callable[[str], str] | None = None,
    code: LocalCode | None = None,
) -> pd.DataFrame:
    """The table, with unique text column names and a fresh index.

    Each column holds numbers, dates, booleans or text. Relative paths start at `folder`. Columns
    named in `as_text`, in any case, are not converted from text; names that the table lacks are
    ignored. `secret` gives the value of `${secret:name}` in an address. `code` has the study's
    modules, by default those in `folder`.
    """
    options = options or ReadOptions()
    start = Path(folder).expanduser().absolute()
    name = describe(source)
    if isinstance(source, SqlSource):
        table = _read_query(source, options, start, as_text, Address(source.connection, secret))
    elif not isinstance(source, str | os.PathLike):
        table = _read_frame(source, options, "data.source")
    elif FUNCTION.fullmatch(str(source)) and not (start / source).exists():
        frame = call_function(str(source), code or LocalCode(start))
        table = _read_frame(frame, options, f"The result of {name}")
    else:
        files = fetch_files(Address(str(source), secret), name, start)
        sheets = {label: open_file(data, label, options) for label, data in files}
        table = _combine(sheets, options, as_text)
    if table.empty:
        raise InputError(f"{name} has no rows of data. Check the source, or data.read.header.")
    return table


def _read_frame(frame: object, options: ReadOptions, subject: str) -> pd.DataFrame:
    refuse_options(options, "a table in memory")
    if isinstance(frame, pd.DataFrame):
        return tidy(frame)
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
        return tidy(from_arrow(pa.table(frame)))
    raise InputError(f"{subject} is a {type(frame).__name__}. Give a pandas or Polars DataFrame.")


def _read_query(
    source: SqlSource, options: ReadOptions, start: Path, as_text: Collection[str], address: Address
) -> pd.DataFrame:
    refuse_options(options, "a SQL source", {"missing", "text"})
    name = describe(source)
    names, rows = address.guard(
        lambda: run_query(source.query, address.expanded, start),
        f"The {name} failed. Check data.source",
    )
    stored = pd.DataFrame(list(map(tuple, rows)), columns=clean_names(names), dtype=object)
    table = tidy(stored)
    for column in _text_columns(table, options, ()):
        table[column] = stored[column].map(str, na_action="ignore").astype("str")
    # SQLite keeps dates as text, and lets a column of numbers hold a word or an empty string.
    untyped = [
        column
        for column in table
        if table[column].dtype == "str" and _is_untyped(stored[column], table[column])
    ]
    text = _text_columns(table, options, as_text)
    converter = Converter(options, lambda row: f"{name}, row {row + 1}", point_by_default=True)
    for column, typed in converter.convert(table[untyped].fillna(""), text).items():
        table[column] = typed
    return blank_out(table, options.missing)


def _is_untyped(stored: pd.Series, text: pd.Series) -> bool:
    if infer_dtype(stored) != "string":
        return True
    return bool(text[text != ""].dropna().str.fullmatch(parsing.YEAR_FIRST + parsing.TIME).all())


def _combine(
    sheets: dict[str, Sheet], options: ReadOptions, as_text: Collection[str]
) -> pd.DataFrame:
    """One table from the files. Types are settled on all their rows together."""
    (first_name, first), *_ = sheets.items()
    parts = [_aligned(name, sheet, first_name, first) for name, sheet in sheets.items()]
    cells = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    if first.format == "Parquet":
        _refuse_mixed_types(dict(zip(sheets, parts, strict=True)))
        return tidy(cells)

    def locate(row: int) -> str:
        ends = np.cumsum([len(part) for part in parts])
        at = int(np.searchsorted(ends, row, side="right"))
        return f"{list(sheets)[at]}, line {parts[at].index[row - ends[at]]}"

    booleans = {name for sheet in sheets.values() for name in sheet.booleans}
    converter = Converter(options, locate, first.separator in (",", None), booleans)
    return converter.convert(cells, _text_columns(cells, options, as_text))


def _refuse_mixed_types(parts: dict[str, pd.DataFrame]) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for name, part in parts.items() if len(parts) > 1 else ():
        for column, values in tidy(part).dropna(axis="columns", how="all").items():
            kind = KINDS.get(values.dtype.kind, "text")
            first_name, first_kind = seen.setdefault(column, (name, kind))
            if kind != first_kind:
                raise InputError(
                    f"Column {column!r} holds {first_kind} in {first_name} but {kind} in {name}. "
                    "Store it with one type."
                )


def _aligned(name: str, sheet: Sheet, first_name: str, first: Sheet) -> pd.DataFrame:
    """The sheet's cells under the first file's column names."""
    if (sheet.format, sheet.separator) != (first.format, first.separator):
        raise InputError(
            f"{name} has another format or separator than {first_name}. "
            "Save them alike, or narrow the pattern in data.source."
        )
    known = {name_key(column): column for column in first.cells}
    renamed = {own: known.get(name_key(own), own) for own in sheet.cells if own not in first.cells}
    cells = sheet.cells.rename(columns=renamed)
    if sorted(cells.columns) != sorted(first.cells.columns):
        odd = sorted(set(cells.columns) ^ set(first.cells.columns))
        raise InputError(
            f"{name} and {first_name} have different columns: {odd} are in only one. "
            "Make them match, or narrow the pattern in data.source."
        )
    return cells


def _text_columns(table: pd.DataFrame, options: ReadOptions, as_text: Collection[str]) -> set[str]:
    present = set(map(name_key, table.columns))
    for name in options.text:
        if name_key(name) not in present:
            raise unknown("column in data.read.text", name, table.columns)
    wanted = set(map(name_key, [*as_text, *options.text]))
    return {name for name in table.columns if name_key(name) in wanted}


def typed_text(
    frame: pd.DataFrame, options: ReadOptions, names: Collection[str]
) -> tuple[dict[str, pd.Series], dict[str, dict[str, object]]]:
    return {}, {}
