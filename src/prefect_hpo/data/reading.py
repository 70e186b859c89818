"""Reads a table from any source."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.tables.cleaning import (
    blank_out,
    clean_names,
    columns_among,
    from_arrow,
    named_columns,
    text_columns,
    tidy,
)
from prefect_hpo.data.tables.conventions import Conventions
from prefect_hpo.data.tables.conversion import Converter, Spellings
from prefect_hpo.data.tables.fetching import Address, call_function, fetch_files, run_query
from prefect_hpo.data.tables.formats import VALUE_OPTIONS, TableFile, refuse_options
from prefect_hpo.data.tables.joining import join
from prefect_hpo.data.tables.typed_frames import untyped_text
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.sources import ReadOptions, SqlSource, describe

FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")

Source: TypeAlias = str | SqlSource | pd.DataFrame


def read_table(
    source: Source,
    options: ReadOptions | None = None,
    *,
    folder: str = ".",
    as_text: Collection[str] = (),
    secret: Callable[[str], str] | None = None,
    code: LocalCode | None = None,
) -> pd.DataFrame:
    """The table, with unique text column names and a fresh index.

    A pandas frame keeps its types. From other sources, each column holds numbers, dates, booleans
    or text. Relative paths start at `folder`. Columns named in `as_text`, in any case, are not
    converted from text; names that the table lacks are ignored. `secret` gives the value of
    `${secret:name}` in an address. `code` has the study's modules, by default those in `folder`.
    """
    return _Reading(options or ReadOptions(), folder, as_text, (), secret, code).read(source)[0]


def read_source(
    source: Source,
    options: ReadOptions | None = None,
    *,
    folder: str = ".",
    as_text: Collection[str] = (),
    as_plain: Collection[str] = (),
    secret: Callable[[str], str] | None = None,
    code: LocalCode | None = None,
) -> tuple[pd.DataFrame, Spellings]:
    """The table as `read_table` gives it, and how the columns that it typed were written.

    A column in `as_plain` is typed only if all its cells are bare numbers or all are ISO dates.
    """
    reading = _Reading(options or ReadOptions(), folder, as_text, as_plain, secret, code)
    table, spellings = reading.read(source)
    return table, spellings()


def typed_text(
    frame: pd.DataFrame, options: ReadOptions, names: Collection[str]
) -> tuple[dict[str, pd.Series], Spellings]:
    """The named columns that hold measurements or dates as text, typed as a file's would be."""
    kept = text_columns(list(map(str, frame.columns)), options.text)
    cells = untyped_text(frame, [name for name in names if name not in kept], options.missing)
    converter = Converter(Conventions(options, True), lambda row: f"data.source, row {row + 1}")
    table = converter.convert(cells, {})
    typed = {
        name: column.set_axis(frame.index)
        for name, column in table.items()
        if column.dtype != "str"
    }
    return typed, converter.spellings(cells, table)


def names_files(source: object, folder: Path) -> bool:
    """Whether the source is a path, a glob or a URL."""
    if not isinstance(source, str | os.PathLike):
        return False
    return not FUNCTION.fullmatch(str(source)) or (folder / source).exists()


def no_rows(source: object) -> InputError:
    return InputError(
        f"{describe(source)} has no rows of data. Check the source, or data.read.header."
    )


# Spellings take a second look at every cell, so they are worked out only on demand.
_Result = tuple[pd.DataFrame, Callable[[], Spellings]]


@dataclass(frozen=True)
class _Reading:
    options: ReadOptions
    folder: str
    as_text: Collection[str]
    as_plain: Collection[str]
    secret: Callable[[str], str] | None
    code: LocalCode | None

    def read(self, source: Source) -> _Result:
        start = Path(self.folder).expanduser().absolute()
        if isinstance(source, SqlSource):
            result = self._query(source, start)
        elif names_files(source, start):
            result = self._files(str(source), start)
        elif isinstance(source, str):
            frame = call_function(source, self.code or LocalCode(start))
            result = self._frame(frame, f"The result of {describe(source)}"), dict
        else:
            result = self._frame(source, "data.source"), dict
        if result[0].empty:
            raise no_rows(source)
        return result

    def _frame(self, frame: object, subject: str) -> pd.DataFrame:
        refuse_options(self.options, "a table in memory", VALUE_OPTIONS)
        if isinstance(frame, pd.DataFrame):
            clean_names(frame.columns)
            table = frame.set_axis(list(map(str, frame.columns)), axis="columns")
        elif hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
            table = tidy(from_arrow(named_columns(pa.table(frame))))
        else:
            kind = type(frame).__name__
            raise InputError(f"{subject} is a {kind}. Give a pandas or Polars DataFrame.")
        text_columns(table.columns, self.options.text)
        return table.reset_index(drop=True)

    def _query(self, source: SqlSource, start: Path) -> _Result:
        address = Address(source.connection, self.secret)
        refuse_options(self.options, "a SQL source", VALUE_OPTIONS)
        name = describe(source)
        names, rows = address.guard(
            lambda: run_query(source.query, address.expanded, start),
            f"The {name} failed. Check data.source",
        )
        stored = pd.DataFrame(list(map(tuple, rows)), columns=clean_names(names), dtype=object)
        table = tidy(stored)
        for column in text_columns(table.columns, self.options.text):
            table[column] = stored[column].map(str, na_action="ignore").astype("str")
        # SQLite keeps dates as text, and lets a column of numbers hold a word or an empty string.
        untyped = [
            column
            for column in table
            if table[column].dtype == "str" and _is_untyped(stored[column], table[column])
        ]
        cells = table[untyped].fillna("")
        if self.options.decimal == ",":
            are_floats = stored[untyped].map(lambda value: isinstance(value, float))
            cells = cells.mask(are_floats, cells.replace("[.]", ",", regex=True))
        converter = Converter(Conventions(self.options, True), lambda row: f"{name}, row {row + 1}")
        typed = converter.convert(cells, self._kinds(table.columns))
        table[untyped] = typed
        return blank_out(table, self.options.missing), partial(converter.spellings, cells, typed)

    def _files(self, source: str, start: Path) -> _Result:
        options = self.options
        with fetch_files(Address(source, self.secret), describe(source), start) as paths:
            files = (TableFile(name, path, options) for name, path in paths.items())
            sheet, locate = join([(file.name, [*file.sheets(options)][-1]) for file in files])
        kinds = self._kinds(sheet.cells.columns)
        if sheet.format == "Parquet":
            return blank_out(tidy(sheet.cells), options.missing), dict
        conventions = Conventions(options, sheet.separator in (",", None))
        converter = Converter(conventions, locate, sheet.stored)
        table = converter.convert(sheet.cells, kinds)
        return table, partial(converter.spellings, sheet.cells, table)

    def _kinds(self, columns: Collection[str]) -> dict[str, str]:
        text = text_columns(columns, self.options.text) | columns_among(columns, self.as_text)
        plain = columns_among(columns, self.as_plain)
        return dict.fromkeys(plain, "plain") | dict.fromkeys(text, "text")


def _is_untyped(stored: pd.Series, text: pd.Series) -> bool:
    if infer_dtype(stored) != "string":
        return True
    return bool(text[text != ""].dropna().str.fullmatch(parsing.YEAR_FIRST + parsing.TIME).all())
