"""Gives each column of text its type, and refuses to guess where two readings differ."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.portable.values import (
    ALWAYS_MISSING,
    MISSING_AMONG_NUMBERS,
    cleaned,
    whole_numbers,
)
from prefect_hpo.data.tables.cleaning import blank_out
from prefect_hpo.study.sources import ReadOptions

SAMPLE_SIZE = 1000


@dataclass
class Column:
    """A column's possible readings, by the value of `setting` that each assumes."""

    readings: dict[str, pd.Series]
    setting: str | None = None
    example: str = ""
    """A value on which the readings differ."""


@dataclass(frozen=True)
class Converter:
    """Types the columns of one table."""

    options: ReadOptions
    locate: Callable[[int], str]
    """Names the file and line of a row."""
    point_by_default: bool
    """Whether 1.234 has a decimal point when nothing in the table says otherwise."""
    booleans: Collection[str] = ()

    def convert(self, cells: pd.DataFrame, as_text: Collection[str]) -> pd.DataFrame:
        """`cells`, which has a fresh index, with each column typed except those in `as_text`."""
        columns = {name: self._read(column, name in as_text) for name, column in cells.items()}
        # A column with only one reading shows how the others were written.
        settled = (column for column in columns.values() if len(column.readings) == 1)
        shown = {(column.setting, *column.readings) for column in settled}
        typed = {name: self._choose(cells[name], column, shown) for name, column in columns.items()}
        return blank_out(pd.DataFrame(typed, copy=False), self.options.missing)

    def _choose(
        self, cells: pd.Series, column: Column, shown: set[tuple[str | None, ...]]
    ) -> pd.Series:
        first, *others = column.readings.values()
        if all(first.equals(other) for other in others):
            return first
        likely = {key for key in column.readings if (column.setting, key) in shown}
        if column.setting == "decimal" and self.point_by_default and "." in column.example:
            likely.add(".")
        if len(likely) == 1:
            return column.readings[likely.pop()]
        choices = " or ".join(map(repr, column.readings))
        advice = f"can be read in more than one way. Set data.read.{column.setting} to {choices}."
        raise self._refusal(cells, column.example, advice)

    def _read(self, cells: pd.Series, as_text: bool) -> Column:
        if not as_text and (plain := self._read_quickly(cells)):
            return plain
        codes, distinct = cells.factorize()
        values = cleaned(pd.Series(distinct))
        values = values[~values.isin([*ALWAYS_MISSING, *self.options.missing])]
        if cells.name in self.booleans and values.isin(["true", "false"]).all():
            column = Column({"": (values == "true").astype("boolean")})
        elif as_text:
            column = Column({"": values})
        else:
            counts = pd.Series(np.bincount(codes))
            column = self._read_values(cells, values, counts) or Column({"": values})
        for key, reading in column.readings.items():
            spread = pd.Series(reading.reindex(range(len(distinct))).array.take(codes))
            if spread.dtype == "boolean" and not spread.hasnans:
                spread = spread.astype("bool")
            column.readings[key] = whole_numbers(spread) if spread.dtype == "Int64" else spread
        return column

    def _read_quickly(self, cells: pd.Series) -> Column | None:
        if self.options.missing and cells.isin(self.options.missing).any():
            cells = cells.mask(cells.isin(self.options.missing), "")
        if found := parsing.plain_numbers(cells, self.options.decimal or ".,"):
            return Column({found[0]: found[1]}, "decimal")
        parsed = parsing.iso_dates(cells)
        return None if parsed is None else Column({"": parsed})

    def _read_values(self, cells: pd.Series, values: pd.Series, counts: pd.Series) -> Column | None:
        """The readings of a column's different values, or None if they are text."""
        if len(values) > SAMPLE_SIZE and _are_words(values.sample(SAMPLE_SIZE, random_state=0)):
            return None
        values = values[~values.str.fullmatch(MISSING_AMONG_NUMBERS)]
        if values.empty:
            return Column({"": pd.Series(dtype="float64")})
        is_date = parsing.look_like_dates(values)
        if is_date.all():
            return self._as_dates(cells, values)
        if is_date.mean() > 0.5:
            raise self._stray(cells, values[~is_date].iloc[0], "date")
        return None if parsing.are_codes(values) else self._as_numbers(cells, values, counts)

    def _as_dates(self, cells: pd.Series, values: pd.Series) -> Column:
        try:
            tried = parsing.parse_dates(values)
        except ValueError as error:
            raise InputError(f"Column {cells.name!r} {error}") from None
        if (given := self.options.date_order) and given in tried:
            tried = {given: tried[given]}
        readings = {key: parsed for key, parsed in tried.items() if not parsed.hasnans}
        if not readings:
            order = max(tried, key=lambda key: tried[key].count())
            kind = f"date in the order {order} (data.read.date_order)" if order else "real date"
            raise self._stray(cells, values[tried[order].isna()].iloc[0], kind)
        first, *others = readings.values()
        differ = values[np.any([first != other for other in others], axis=0)] if others else []
        return Column(readings, "date_order", next(iter(differ), ""))

    def _as_numbers(self, cells: pd.Series, values: pd.Series, counts: pd.Series) -> Column | None:
        fits = {mark: parsing.are_numbers(values, mark) for mark in ".,"}
        allowed = self.options.decimal or ".,"
        if marks := [mark for mark in allowed if fits[mark].all()]:
            readings = {mark: parsing.parse_numbers(values, mark) for mark in marks}
            if any(reading is None for reading in readings.values()):
                return None
            return Column(readings, "decimal", values[values.str.contains("[.,]").idxmax()])
        best = max(allowed, key=lambda mark: fits[mark].sum())
        numeric = values[fits["."] | fits[","]]
        if len(numeric) == len(values):
            advice = f"does not have {best!r} as its decimal mark. Check it and data.read.decimal."
            raise self._refusal(cells, values[~fits[best]].iloc[0], advice)
        # Titanic's tickets are three parts numbers to one part codes, and are text.
        least_share = 0.5 if numeric.str.contains("[.,]").any() else 0.8
        if len(numeric) >= least_share * len(values) and parsing.are_measurements(numeric, counts):
            raise self._stray(cells, values.drop(numeric.index).iloc[0], "number")
        with_unit = parsing.with_one_unit(values)
        amounts = pd.concat([numeric, with_unit])
        are_most = len(with_unit) and len(amounts) >= 0.8 * len(values)
        if are_most and parsing.are_measurements(amounts, counts):
            advice = "is a number with a unit or sign around it. Write bare numbers."
            raise self._refusal(cells, with_unit.iloc[0], advice)
        return None

    def _stray(self, cells: pd.Series, value: str, kind: str) -> InputError:
        advice = (
            f"is not a {kind}, unlike the column's other values. Correct it, or add it to "
            "data.read.missing if it marks a gap (data.read.skip leaves out a row of units)."
        )
        return self._refusal(cells, value, advice)

    def _refusal(self, cells: pd.Series, value: str, advice: str) -> InputError:
        place = self.locate(int((cleaned(cells) == value).argmax()))
        return InputError(
            f"{place}: {value[:60]!r} in column {cells.name!r} {advice} "
            "To keep the column as text, add it to data.read.text."
        )


def _are_words(values: pd.Series) -> bool:
    """Whether so few start like a number or a date that a closer look would waste time."""
    return bool((values.str.match("[^A-Za-z]") | parsing.look_like_dates(values)).mean() < 0.25)
