"""Gives each column of text its type, and refuses to guess where two readings differ."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.portable.text import LOST_IN_CSV
from prefect_hpo.data.portable.values import (
    ALWAYS_MISSING,
    FLAGS,
    MISSING_AMONG_NUMBERS,
    cleaned,
    whole_numbers,
)
from prefect_hpo.data.tables.cleaning import blank_out
from prefect_hpo.data.tables.conventions import Conventions
from prefect_hpo.study.sources import ReadOptions

SAMPLE_SIZE = 1000
BARE_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:[.][0-9]+)?"

Spellings = dict[str, dict[str, Any]]
"""How columns were written as text: their `decimal`, `date_order` and whether `worded`."""


@dataclass
class Column:
    """A column's possible readings, by the value of `setting` that each assumes."""

    readings: dict[str, pd.Series]
    setting: str | None = None
    example: str = ""
    """A value on which the readings differ."""

    @property
    def is_ambiguous(self) -> bool:
        first, *others = self.readings.values()
        return not all(first.equals(other) for other in others)


@dataclass(frozen=True)
class Converter:
    """Types the columns of one table, or of one batch of its rows.

    A column's kind is `any` unless more is known. It may be `text`, or `plain` for text that is
    typed only if that is beyond doubt, or the `number` or `date` that a model expects.
    """

    conventions: Conventions
    locate: Callable[[int], str]
    """Names the file and line of a row."""
    stored: Mapping[str, Collection[type]] = field(default_factory=dict)
    """The types that the values had before they were spelled as text, if any."""

    @property
    def options(self) -> ReadOptions:
        return self.conventions.options

    def convert(self, cells: pd.DataFrame, kinds: Mapping[str, str]) -> pd.DataFrame:
        """`cells`, which has a fresh index, with each column typed."""
        return self.choose(cells, self.read(cells, kinds))

    def read(self, cells: pd.DataFrame, kinds: Mapping[str, str]) -> dict[str, Column]:
        """Each column's readings. What they show is added to the conventions."""
        columns = {}
        for name, values in cells.items():
            kind = kinds.get(name, "any")
            if kind == "number" and float in self.stored.get(name, ()):
                # A stored 1.234 is one and a bit, however the study's table was written.
                self.conventions.narrow(name, "decimal", [self.options.decimal or "."])
                self.conventions.stored_as_numbers.add(name)
            columns[name] = column = self._read(values, kind)
            if column.setting:
                self.conventions.narrow(name, column.setting, column.readings)
        return columns

    def choose(self, cells: pd.DataFrame, columns: Mapping[str, Column]) -> pd.DataFrame:
        """The reading of each column that the conventions point to."""
        typed = {name: self._choose(cells[name], column) for name, column in columns.items()}
        return blank_out(pd.DataFrame(typed, cells.index, copy=False), self.options.missing)

    def spellings(self, cells: pd.DataFrame, typed: pd.DataFrame) -> Spellings:
        """How the columns that `convert` turned from text into numbers or dates were written."""
        found: Spellings = {}
        for name, column in typed.items():
            if column.dtype.kind not in "iufM" or str not in self.stored.get(name, [str]):
                continue
            setting = "date_order" if column.dtype.kind == "M" else "decimal"
            if len(likely := self.conventions.likely(name, setting)) == 1:
                found.setdefault(name, {})[setting] = likely.pop()
            if setting == "decimal" and _is_worded(cells[name], column):
                found.setdefault(name, {})["worded"] = True
        return found

    def _choose(self, cells: pd.Series, column: Column) -> pd.Series:
        if not (column.setting and column.is_ambiguous):
            return next(iter(column.readings.values()))
        likely = self.conventions.likely(cells.name, column.setting, column.example)
        if len(likely) == 1:
            return column.readings[likely.pop()]
        choices = " or ".join(map(repr, column.readings))
        advice = f"can be read in more than one way. Set data.read.{column.setting} to {choices}."
        raise self._refusal(cells, column.example, advice)

    def _read(self, cells: pd.Series, kind: str) -> Column:
        if quick := self._read_quickly(cells, kind):
            return quick
        codes, distinct = cells.factorize()
        values = cleaned(pd.Series(distinct))
        values = values[~values.isin([*ALWAYS_MISSING, *self.options.missing])]
        if bool in self.stored.get(cells.name, ()) and values.isin(FLAGS).all():
            column = Column({"": (values == "true").astype("boolean")})
        elif kind == "any":
            counts = pd.Series(np.bincount(codes))
            column = self._read_values(cells, values, counts) or Column({"": values})
        elif kind == "number":
            column = self._as_expected_numbers(cells, _without_gap_words(values))
        elif kind == "date":
            column = self._as_expected_dates(cells, _without_gap_words(values))
        elif kind == "plain" and len(values) == len(distinct):
            column = Column({"": self._if_plain(values)})
        else:
            column = Column({"": values})
        for key, reading in column.readings.items():
            spread = pd.Series(reading.reindex(range(len(distinct))).array.take(codes))
            if spread.dtype == "boolean" and not spread.hasnans:
                spread = spread.astype("bool")
            column.readings[key] = whole_numbers(spread) if spread.dtype == "Int64" else spread
        return column

    def _read_quickly(self, cells: pd.Series, kind: str) -> Column | None:
        if kind in ("text", "plain"):
            return None
        if self.options.missing and cells.isin(self.options.missing).any():
            cells = cells.mask(cells.isin(self.options.missing), "")
        marks = "".join(self.conventions.allowed(cells.name, "decimal"))
        if kind != "date" and (found := parsing.plain_numbers(cells, marks)):
            return Column({found[0]: found[1]}, "decimal")
        parsed = None if kind == "number" else parsing.iso_dates(cells)
        return None if parsed is None else Column({"": parsed})

    def _if_plain(self, values: pd.Series) -> pd.Series:
        """Bare numbers or ISO dates as such, and all else as it is."""
        if not values.str.fullmatch(BARE_NUMBER).all():
            typed = parsing.iso_dates(values)
        elif self.options.decimal == "," and values.str.contains(".", regex=False).any():
            typed = None
        else:
            typed = parsing.parse_numbers(values, ".")
        return values if typed is None or typed.hasnans else typed

    def _as_expected_numbers(self, cells: pd.Series, values: pd.Series) -> Column:
        numbers = values.mask(values.str.lower().isin(FLAGS), values.str.lower().map(FLAGS))
        fits = self._fits(numbers)
        if len(words := values[~(fits["."] | fits[","])]):
            raise self._unexpected(cells, words.iloc[0], "number")
        marks = self._marks(cells, numbers, fits)
        # With an exponent, an integer is a float, and may be of any length.
        numbers = numbers.str.replace(r"^([^eEi]*[0-9])$", r"\1e0", regex=True)
        readings = {mark: parsing.parse_numbers(numbers, mark) for mark in marks}
        return Column(readings, "decimal", _with_a_mark(values))

    def _as_expected_dates(self, cells: pd.Series, values: pd.Series) -> Column:
        """Dates. Beside serial numbers, which the model converts, they become ISO text."""
        is_date = parsing.look_like_dates(values)
        column = self._as_dates(cells, values[is_date])
        others = values[~is_date].str.replace(r"^([0-9]+),([0-9]+)$", r"\1.\2", regex=True)
        if others.empty:
            return column
        is_serial = others.str.fullmatch(BARE_NUMBER)
        rest = others[~is_serial]
        iso = pd.to_datetime(rest, format="ISO8601", errors="coerce", utc=True)
        if iso.hasnans:
            raise self._unexpected(cells, rest[iso.isna()].iloc[0], "date")
        if not is_date.any() and is_serial.all():
            return Column({"": others.astype("float64")})
        for key, dates in column.readings.items():
            column.readings[key] = pd.concat([dates.astype("str"), others])
        return column

    def _read_values(self, cells: pd.Series, values: pd.Series, counts: pd.Series) -> Column | None:
        """The readings of a column's different values, or None if they are text."""
        if len(values) > SAMPLE_SIZE and _are_words(values.sample(SAMPLE_SIZE, random_state=0)):
            return None
        values = _without_gap_words(values)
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
        allowed = ("", *self.conventions.allowed(cells.name, "date_order"))
        tried = {order: parsed for order, parsed in tried.items() if order in allowed}
        readings = {key: parsed for key, parsed in tried.items() if not parsed.hasnans}
        if not readings:
            order = max(tried, key=lambda key: tried[key].count())
            kind = f"date in the order {order} (data.read.date_order)" if order else "real date"
            raise self._stray(cells, values[tried[order].isna()].iloc[0], kind)
        first, *others = readings.values()
        differ = values[np.any([first != other for other in others], axis=0)] if others else []
        return Column(readings, "date_order", next(iter(differ), ""))

    def _fits(self, values: pd.Series) -> dict[str, pd.Series]:
        return {mark: parsing.are_numbers(values, mark) for mark in ".,"}

    def _marks(self, cells: pd.Series, numbers: pd.Series, fits: dict[str, pd.Series]) -> list[str]:
        """The decimal marks that suit all of these numbers."""
        allowed = self.conventions.allowed(cells.name, "decimal")
        if marks := [mark for mark in allowed if fits[mark].all()]:
            return marks
        best = max(allowed, key=lambda mark: (fits[mark].sum(), fits[mark].argmin()))
        advice = f"does not have {best!r} as its decimal mark. Check it and data.read.decimal."
        raise self._refusal(cells, numbers[~fits[best]].iloc[0], advice)

    def _as_numbers(self, cells: pd.Series, values: pd.Series, counts: pd.Series) -> Column | None:
        fits = self._fits(values)
        numeric = values[fits["."] | fits[","]]
        if len(numeric) == len(values):
            marks = self._marks(cells, values, fits)
            readings = {mark: parsing.parse_numbers(values, mark) for mark in marks}
            if any(reading is None for reading in readings.values()):
                return None
            return Column(readings, "decimal", _with_a_mark(values))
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

    def _unexpected(self, cells: pd.Series, value: str, kind: str) -> InputError:
        advice = (
            f"is not a {kind}, which the model needs. Correct it, or add it to data.read.missing "
            "if it marks a gap."
        )
        return self._refusal(cells, value, advice)

    def _refusal(self, cells: pd.Series, value: str, advice: str) -> InputError:
        place = self.locate(int((cleaned(cells) == value).argmax()))
        is_input = (cells.name, "decimal") in self.conventions.usual
        as_text = "" if is_input else " To keep the column as text, add it to data.read.text."
        return InputError(f"{place}: {value[:60]!r} in column {cells.name!r} {advice}{as_text}")


def _without_gap_words(values: pd.Series) -> pd.Series:
    return values[~values.str.fullmatch(MISSING_AMONG_NUMBERS)]


def _with_a_mark(values: pd.Series) -> str:
    return next(iter(values[values.str.contains("[.,]")].head(1)), "")


def _is_worded(cells: pd.Series, numbers: pd.Series) -> bool:
    """Whether a plain reader of floats would refuse the cells, or give other numbers."""
    try:
        bare = pa.array(cells.mask(cells.isin(LOST_IN_CSV)).str.strip()).cast(pa.float64())
    except pa.ArrowInvalid:
        return True
    expected = numbers.astype("float64")
    return not np.array_equal(bare.to_numpy(zero_copy_only=False), expected, equal_nan=True)


def _are_words(values: pd.Series) -> bool:
    """Whether so few start like a number or a date that a closer look would waste time."""
    return bool((values.str.match("[^A-Za-z]") | parsing.look_like_dates(values)).mean() < 0.25)
