"""Reads new rows for a trained model, in batches or whole."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.reading import Source, names_files, no_rows, read_table
from prefect_hpo.data.tables.cleaning import blank_out, columns_among, text_columns, tidy
from prefect_hpo.data.tables.conventions import CHOICES, Conventions
from prefect_hpo.data.tables.conversion import Converter
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.data.tables.fetching import Address, fetch_files
from prefect_hpo.data.tables.formats import OPTIONS, Sheet, TableFile
from prefect_hpo.data.tables.joining import Named, align, join
from prefect_hpo.data.tables.layout import without_blank_rows
from prefect_hpo.study.sources import ReadOptions, describe

SETTINGS = {"number": "decimal", "date": "date_order"}
MARK_BY_SEPARATOR = {",": ".", ";": ","}


@dataclass(frozen=True)
class Batch:
    """Some of a table's rows. Both frames have a fresh index."""

    inputs: pd.DataFrame
    """The model's inputs, under the model's names."""
    copied: pd.DataFrame
    """Other columns, as text that is spelled as in the file."""


@contextmanager
def open_rows(
    source: Source, expected: Expected, options: ReadOptions | None = None
) -> Iterator["NewRows"]:
    """The table at `source`, to be read as the model's own was unless `options` say otherwise."""
    options = options or ReadOptions()
    expected = expected.without(options)
    if not names_files(source, Path.cwd()):
        table = read_table(source, options)
        named = describe(source), Sheet(table.set_axis(table.index + 1), "frame")
        yield NewRows(source, lambda: iter([named]), expected, options)
        return
    with fetch_files(Address(str(source), None), describe(source), Path.cwd()) as paths:
        files = [TableFile(name, path, options, expected) for name, path in paths.items()]

        def sheets() -> Iterator[Named]:
            for file in files:
                for sheet in _with_the_inputs(file, expected, options):
                    yield file.name, sheet

        yield NewRows(source, sheets, expected, options)


def read_rows(
    source: Source, expected: Expected, options: ReadOptions | None = None
) -> pd.DataFrame:
    """The whole table, without blank rows. Columns other than inputs are typed by their values."""
    with open_rows(source, expected, options) as rows:
        return rows.whole()


class NewRows:
    """A table that has a model's inputs. How it is read does not depend on its batches."""

    def __init__(
        self,
        source: Source,
        sheets: Callable[[], Iterator[Named]],
        expected: Expected,
        options: ReadOptions,
    ) -> None:
        self._source, self._open, self._expected = source, sheets, expected
        self._unread = sheets()
        self._first = next(self._unread)
        sheet = self._first[1]
        self.columns = list(sheet.cells.columns)
        self._inputs = expected.columns_in(self.columns)
        entries = {column: expected.schema[name] for name, column in self._inputs.items()}
        self._exact = [column for column, entry in entries.items() if entry.get("exact")]
        self._kinds = {column: _kind_in_a_file(entry) for column, entry in entries.items()}
        self._kinds |= dict.fromkeys(text_columns(self.columns, options.text), "text")
        self._conventions = _conventions(sheet, expected, options)
        self._is_surveyed = False
        self._has_zone: dict[str, bool] = {}

    def batches(self, copied: Sequence[str] = ()) -> Iterator[Batch]:
        """Every row once, in order, with the `copied` columns beside the inputs."""
        for named in self._filled(chain([self._first], self._unread)):
            typed = self._typed(*join([named]), dict.fromkeys(self._inputs.values()))
            inputs = {name: typed[column] for name, column in self._inputs.items()}
            yield Batch(pd.DataFrame(inputs, copy=False), _as_spelled(named[1], copied))

    def whole(self) -> pd.DataFrame:
        """All rows that hold anything, with every column."""
        sheets = list(self._filled(chain([self._first], self._unread)))
        if not sheets[0][1].is_typed:
            sheets = [
                (name, replace(sheet, cells=without_blank_rows(sheet.cells)))
                for name, sheet in sheets
            ]
        self._is_surveyed = True
        usual_text = columns_among(self.columns, self._expected.usual.text)
        self._kinds = dict.fromkeys(usual_text, "text") | self._kinds
        for column, setting in product(set(self.columns) - set(self._kinds), CHOICES):
            self._conventions.usual[column, setting] = getattr(self._expected.usual, setting)
        return self._typed(*join(sheets), self.columns)

    def _filled(self, sheets: Iterator[Named]) -> Iterator[Named]:
        is_empty = True
        for name, sheet in sheets:
            sheet = align((name, sheet), self._first)
            if len(sheet.cells):
                is_empty = False
                yield name, sheet
        if is_empty:
            raise no_rows(self._source)

    def _typed(
        self, sheet: Sheet, locate: Callable[[int], str], names: Collection[str]
    ) -> pd.DataFrame:
        table = sheet.cells[list(names)]
        if sheet.format == "Parquet":
            table = tidy(table)
        cells = self._cells_to_type(sheet, table)
        converter = Converter(self._conventions, locate, sheet.stored)
        columns = converter.read(cells, self._kinds)
        if open_names := [name for name, column in columns.items() if column.is_ambiguous]:
            self._survey(open_names)
            columns |= converter.read(cells[open_names], self._kinds)
        for name in cells:
            if self._kinds.get(name) == "date":
                self._refuse_mixed_zones(cells[name], locate)
        typed = converter.choose(cells, columns)
        if sheet.format == "Parquet":
            markers = self._conventions.options.missing
            table = table.assign(**blank_out(table.drop(columns=self._exact), markers))
        return pd.DataFrame({name: typed.get(name, table[name]) for name in names}, copy=False)

    def _cells_to_type(self, sheet: Sheet, table: pd.DataFrame) -> pd.DataFrame:
        """In a table that came typed, only text where a number or a date is due is read."""
        if not sheet.is_typed:
            return table.drop(columns=self._exact, errors="ignore")
        due = [name for name in table if self._kinds.get(name) in SETTINGS]
        text = [name for name in due if infer_dtype(table[name].dropna()) == "string"]
        return table[text].astype("str").fillna("")

    def _survey(self, open_names: list[str]) -> None:
        """Look through the table until it shows how these columns are written, or ends."""
        if self._is_surveyed:
            return
        inputs = {name: kind for name, kind in self._kinds.items() if kind in SETTINGS}
        others = [] if self._first[1].is_typed else set(self.columns) - set(self._kinds)
        # Unused columns show the conventions too, if they hold one kind of value throughout.
        witnesses = set(product(others, SETTINGS))
        conventions = self._conventions
        for named in self._filled(self._open()):
            sheet, locate = join([named])
            converter = Converter(conventions, locate, sheet.stored)
            converter.read(self._cells_to_type(sheet, sheet.cells[list(inputs)]), inputs)
            if all(len(conventions.allowed(n, SETTINGS[inputs[n]])) == 1 for n in open_names):
                break
            for name, kind in sorted(witnesses):
                try:
                    converter.read(sheet.cells[[name]], {name: kind})
                except InputError:
                    witnesses.remove((name, kind))
                    conventions.forget(name, SETTINGS[kind])
        else:
            self._is_surveyed = True

    def _refuse_mixed_zones(self, cells: pd.Series, locate: Callable[[int], str]) -> None:
        """A batch that mixes them is refused as it is read, so its first date speaks for all."""
        dates = cells.str.strip().loc[parsing.look_like_dates].head(1)
        for row, has_zone in parsing.have_zone(dates).items():
            if self._has_zone.setdefault(cells.name, has_zone) != has_zone:
                raise InputError(
                    f"{locate(row)}: column {cells.name!r} mixes times with a zone and without "
                    f"({dates[row]!r}). Write them all one way."
                )


def _kind_in_a_file(entry: Mapping[str, Any]) -> str:
    """Durations and periods, such as 2024Q1, are text that only the model can read."""
    is_own = entry.get("duration") or isinstance(entry.get("type"), pd.PeriodDtype)
    return "text" if is_own else str(entry["kind"])


def _conventions(sheet: Sheet, expected: Expected, given: ReadOptions) -> Conventions:
    """What is believed of a new table before its values are seen."""
    study = expected.usual
    # Whatever changed the separator has likely changed the decimal mark too.
    is_resaved = bool(sheet.separator and study.separator not in (None, sheet.separator))
    usual = {
        (column, setting): (
            None if is_resaved and setting == "decimal" else expected.usual_spelling(name, setting)
        )
        for name, column in expected.columns_in(sheet.cells.columns).items()
        for setting in CHOICES
    }
    may_hint = len(sheet.cells.columns) > 1 and not (study.decimal or study.separator)
    return Conventions(
        given.model_copy(update={"missing": given.missing or study.missing}),
        point_by_default=sheet.separator in (",", None) and not is_resaved,
        usual=usual,
        hinted_mark=MARK_BY_SEPARATOR.get(sheet.separator or "") if may_hint else None,
    )


def _with_the_inputs(file: TableFile, expected: Expected, given: ReadOptions) -> Iterator[Sheet]:
    """The file's sheets, in the first layout that gives it the model's inputs."""
    usual = expected.usual
    has_commas = any(expected.usual_spelling(name, "decimal") == "," for name in expected.schema)
    choices: dict[str, list[Any]] = {
        "sheet": [usual.sheet, None],
        # A lone column of 0,5 has no separator to show that the comma is none.
        "separator": [usual.separator, None, ";" if has_commas else None],
        "header": [None, usual.header, 1],
    }
    choices = {
        key: list(dict.fromkeys(values))
        for key, values in choices.items()
        if key in OPTIONS[file.format] and getattr(given, key) is None
    }
    errors = {}
    for values in product(*choices.values()):
        sheets = file.sheets(given.model_copy(update=dict(zip(choices, values, strict=True))))
        try:
            header = next(sheets)
        except InputError as error:
            errors[values] = error
            continue
        try:
            expected.columns_in(header.cells.columns)
        except InputError as error:
            errors[values] = InputError(f"{file.name}: {error}")
            continue
        yield header
        yield from sheets
        return
    raise errors[(None,) * len(choices)]


def _as_spelled(sheet: Sheet, names: Sequence[str]) -> pd.DataFrame:
    if sheet.arrow is None:
        return sheet.cells[list(names)].reset_index(drop=True)
    text = {name: _as_text(sheet.arrow[name]) for name in names}
    return pd.DataFrame(text, pd.RangeIndex(len(sheet.cells)))


def _as_text(values: pa.ChunkedArray) -> pd.Series:
    try:
        return values.cast(pa.large_string()).to_pandas()
    except pa.ArrowException:
        return pd.Series(values.to_pylist(), dtype=object).map(str, na_action="ignore")
