"""Finds the table among a sheet's cells: its header, and the rows and columns that hold data."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.portable.values import ALWAYS_MISSING, MISSING_AMONG_NUMBERS
from prefect_hpo.data.tables.cleaning import clean_names
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.study.sources import ReadOptions

SAMPLE_ROWS = 200
# A spreadsheet that saves a file again may pad it with another separator.
PADDING = " \t\n,;"
NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[-\d.,:/ T]*([eE][-+]?\d+)?")
TOTAL = r"(?i) *(?:(?:grand |sub)?totals?|sum|summe|gesamt):? *"
FEWEST_ROWS_WITH_TOTALS = 3


class Layout:
    """The table in a sheet that arrives as blocks of cells, indexed by line.

    A table that is `expected` by a model keeps its blank rows, as each needs an answer, and loses
    rows to the study's `skip` and `footer` only if they are plainly no data.
    """

    def __init__(
        self, blocks: Iterator[pd.DataFrame], options: ReadOptions, expected: Expected | None
    ) -> None:
        self._blocks = blocks if expected else map(without_blank_rows, blocks)
        self._options, self._expected = options, expected
        self._usual = expected.usual if expected else ReadOptions()
        self._head = _first_rows(self._blocks, SAMPLE_ROWS + options.skip + self._usual.skip)
        filled = self._filled(self._head)
        if filled.empty:
            raise InputError("it is empty. Export it again, or check data.source and data.read.")
        self._line = _find_header(filled) if options.header is None else options.header
        if self._line and self._line not in filled.index:
            raise InputError(f"line {self._line} holds no column names. Correct data.read.header.")
        self.names = self._find_names(filled)
        """The name of each column that holds data, by its position."""

    def rows(self) -> Iterator[pd.DataFrame]:
        """The rows of data, in blocks. What may yet turn out to be the footer is held back."""
        held = self._without_units(self._body(self._head.loc[self._line + 1 :]))
        reserve = (self._options.footer or self._usual.footer or 0) + FEWEST_ROWS_WITH_TOTALS
        labels: set[tuple[int, str]] = set()
        for block in self._blocks:
            last = self._filled(held).index[-reserve:]
            cut = held.index.get_loc(last[0]) if len(last) else 0
            labels |= _total_labels(held.iloc[:cut])
            yield held.iloc[:cut]
            held = pd.concat([held.iloc[cut:], self._body(block)])
        yield self._without_footer(held, labels)

    def _find_names(self, filled: pd.DataFrame) -> dict[int, str]:
        names = dict.fromkeys(filled.columns, "")
        if line := self._line:
            header = filled.loc[line]
            names.update(header[~_are_blank(header)])
        if line and not all(names.values()):
            body = self._body(filled.loc[line + 1 :])
            body = body.iloc[self._options.skip : max(0, len(body) - (self._options.footer or 0))]
            names = {
                at: name for at, name in names.items() if name or not _are_blank(body[at]).all()
            }
            unnamed = [at for at in list(names)[1:] if not names[at]]
            if unnamed and self._options.header is None and not self._expected:
                raise InputError(
                    f"column {unnamed[0] + 1} has values but no name on line {line}. Name it, or "
                    f"set data.read.header to the line with the column names ({line} to go on as "
                    "it is)."
                )
        return dict(zip(names, clean_names(names.values()), strict=True))

    def _filled(self, cells: pd.DataFrame) -> pd.DataFrame:
        return without_blank_rows(cells) if self._expected else cells

    def _body(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Without repeats of the header."""
        if not self._line:
            return cells
        header = self._head.loc[self._line]
        return _without_rows(cells, lambda column: column == header[column.name])

    def _without_units(self, cells: pd.DataFrame) -> pd.DataFrame:
        if not (self._options.skip or self._usual.skip):
            return cells
        filled = self._filled(cells)
        lines = list(filled.index[: self._options.skip])
        for line in filled.index[: self._usual.skip]:
            if self._is_data(filled.loc[line], "skip"):
                break
            lines.append(line)
        return cells.loc[lines[-1] + 1 :] if lines else cells

    def _without_footer(self, cells: pd.DataFrame, labels: set[tuple[int, str]]) -> pd.DataFrame:
        """`labels` has the words such as Total that earlier rows used, and so are plain values."""
        filled = self._filled(cells)
        lines = list(filled.index[::-1][: self._options.footer or 0])
        for line in filled.index[::-1][: self._usual.footer or 0]:
            if not _total_in(filled, line, labels) and self._is_data(filled.loc[line], "footer"):
                break
            lines.append(line)
        is_open = self._options.footer is None and self._usual.footer is None
        if is_open and len(filled) and (label := _total_in(filled, filled.index[-1], labels)):
            raise InputError(
                f"the last row, line {filled.index[-1]}, looks like totals ({label!r}). "
                "Set data.read.footer to 1 to leave it out, or to 0 to keep it."
            )
        return cells.loc[: lines[-1] - 1] if lines else cells

    def _is_data(self, row: pd.Series, setting: str) -> bool:
        """Whether a row where the study left one out has numbers and dates, rather than words."""
        assert self._expected
        cells = row[list(self.names)].set_axis(list(self.names.values())).str.strip(PADDING)
        inputs = self._expected.columns_in(cells.index)
        measured = [
            inputs[name] for name in inputs if self._expected.schema[name]["kind"] != "text"
        ]
        markers = (*self._options.missing, *self._usual.missing)
        values = [cell for cell in cells[measured] if not _is_missing(cell)]
        if not values:
            count = getattr(self._usual, setting)
            raise InputError(
                f"line {row.name} may be data, or a row that the study left out. Set "
                f"data.read.{setting} to 0 to keep it, or to {count} as in the study."
            )
        text = pd.Series(values, dtype="str")
        are_numbers = parsing.are_numbers(text, ".") | parsing.are_numbers(text, ",")
        are_known = text.isin(markers) | text.str.lower().isin(["true", "false"])
        return bool((are_numbers | are_known | parsing.look_like_dates(text)).any())


def without_blank_rows(cells: pd.DataFrame) -> pd.DataFrame:
    return _without_rows(cells, _are_blank)


def _first_rows(blocks: Iterator[pd.DataFrame], least: int) -> pd.DataFrame:
    """The first blocks, with at least so many rows that are not blank if the sheet has them."""
    head = next(blocks, pd.DataFrame())
    for block in blocks:
        head = pd.concat([head, block])
        if len(without_blank_rows(head)) >= least:
            break
    return head


def _without_rows(cells: pd.DataFrame, test: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """`cells` without the rows that pass `test` in every column."""
    rows = np.arange(len(cells))
    for _, column in cells.items():
        if len(rows):
            remaining = column if len(rows) == len(column) else column.iloc[rows]
            rows = rows[test(remaining).to_numpy(dtype=bool)]
    return cells.drop(index=cells.index[rows]) if len(rows) else cells


def _are_blank(cells: pd.Series) -> pd.Series:
    return cells.str.strip(PADDING) == ""


def _find_header(cells: pd.DataFrame) -> int:
    """The line of the column names, or 0 if the first row is plainly data."""
    rows = [[cell.strip(PADDING) for cell in row] for row in cells.head(SAMPLE_ROWS).to_numpy()]
    width = max(sum(map(bool, row)) for row in rows)
    at = next(at for at, row in enumerate(rows) if not _is_title(row, width))
    first, line = rows[at], int(cells.index[at])
    below = [row for row in rows[at + 1 :] if row != first]
    columns = [{row[place] for row in below} for place in range(len(first))]
    numbers = [cell for cell in first if NUMBER_OR_DATE.fullmatch(cell)]
    words = [
        (cell, column)
        for cell, column in zip(first, columns, strict=True)
        if cell not in numbers and not _is_missing(cell)
    ]
    words_recur = bool(words) and all(word in column for word, column in words)
    if words_recur and line == 1 and len(first) > 1:
        return 0
    names_a_number = any(_holds_numbers(column) and word not in column for word, column in words)
    if names_a_number or not (numbers or words_recur) or _counts_up(numbers):
        return line
    raise InputError(
        f"line {line} looks like data rather than column names ({', '.join(first[:4])}). Set "
        f"data.read.header to false if there are no names, or else to their line, such as {line}."
    )


def _is_title(row: list[str], width: int) -> bool:
    filled = sum(map(bool, row))
    # pandas leaves the name of its index, the first column, empty.
    return filled <= width / 2 and not (filled == width - 1 and not row[0])


def _is_missing(cell: str) -> bool:
    return cell in ALWAYS_MISSING or bool(re.fullmatch(MISSING_AMONG_NUMBERS, cell))


def _holds_numbers(column: set[str]) -> bool:
    values = [value for value in column if not _is_missing(value)]
    return sum(bool(NUMBER_OR_DATE.fullmatch(value)) for value in values) > len(values) / 2


def _counts_up(cells: list[str]) -> bool:
    """Whether these are names like 0, 1, 2, 3 or consecutive years."""
    if len(cells) < 4 or not all(map(str.isdecimal, cells)):
        return False
    return all(int(after) - int(before) == 1 for before, after in pairwise(cells))


def _total_labels(cells: pd.DataFrame) -> set[tuple[int, str]]:
    """The cells such as Total, with their columns."""
    return {
        (at, label) for at, column in cells.items() for label in column[column.str.fullmatch(TOTAL)]
    }


def _total_in(cells: pd.DataFrame, line: int, earlier: set[tuple[int, str]]) -> str | None:
    """The label, such as Total, that only the row on this line has."""
    if len(cells) >= FEWEST_ROWS_WITH_TOTALS:
        for at, cell in cells.loc[line].items():
            is_label = re.fullmatch(TOTAL, cell) and (at, cell) not in earlier
            if is_label and (cells[at] == cell).sum() == 1:
                return str(cell)
    return None
