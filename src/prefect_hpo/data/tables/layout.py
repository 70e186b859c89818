"""Finds the table among a sheet's cells: its header, and the rows and columns that hold data."""

import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable.values import ALWAYS_MISSING, MISSING_AMONG_NUMBERS
from prefect_hpo.data.tables.cleaning import clean_names
from prefect_hpo.study.sources import ReadOptions

SAMPLE_ROWS = 200
# A spreadsheet that saves a file again may pad it with another separator.
PADDING = " \t\n,;"
NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[-\d.,:/ T]*([eE][-+]?\d+)?")
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


def find_table(cells: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """The rows and columns of `cells` that hold data, and the names of those columns."""
    cells = _without_rows(cells, _are_blank)
    if cells.empty:
        raise InputError("it is empty. Export it again, or check data.source and data.read.")
    line = _find_header(cells) if options.header is None else options.header
    if line and line not in cells.index:
        raise InputError(f"line {line} holds no column names. Correct data.read.header.")
    names = dict.fromkeys(cells.columns, "")
    if line:
        header = cells.loc[line]
        names.update(header[~_are_blank(header)])
        cells = _without_rows(cells.loc[line + 1 :], lambda column: column == header[column.name])
    cells = cells.iloc[options.skip : max(0, len(cells) - (options.footer or 0))]
    if options.footer is None:
        _refuse_totals(cells)
    if line:
        names = {at: name for at, name in names.items() if name or not _are_blank(cells[at]).all()}
    unnamed = [at for at in list(names)[1:] if not names[at]]
    if line and unnamed and options.header is None:
        raise InputError(
            f"column {unnamed[0] + 1} has values but no name on line {line}. Name it, or set "
            f"data.read.header to the line with the column names ({line} to go on as it is)."
        )
    return cells[list(names)], clean_names(names.values())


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


def _refuse_totals(cells: pd.DataFrame) -> None:
    if len(cells) < 3:
        return
    for at, cell in cells.iloc[-1].items():
        if TOTAL.fullmatch(cell.strip()) and (cells[at] == cell).sum() == 1:
            raise InputError(
                f"the last row, line {cells.index[-1]}, looks like totals ({cell!r}). "
                "Set data.read.footer to 1 to leave it out, or to 0 to keep it."
            )
