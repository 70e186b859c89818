"""CSV and its relatives: splitting them into cells of text by line number, and writing them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from prefect_hpo.core.errors import InputError

# The comma comes last and so loses a tie: it may be a decimal mark.
SEPARATORS = "\t;|,"
SAMPLE_ROWS = 200
BLOCK_CHARACTERS = 2**22
BLOCK_CHARACTERS_A_COLUMN = 20_000
# A lone sign and a signed number are not formulas.
_FORMULA = r"^(?=[=@\t\r]|[+-](?![\d.,]*(?:\d[eE][-+]?\d+)?$))"

Row = tuple[int, list[str]]
"""The line on which a row starts, and its fields."""


def find_separator(head: list[str]) -> str:
    """The separator that gives the most rows of one width in a file's first lines."""
    if declared := re.match(r'"?sep=([\t;|,])"?\n', "".join(head[:1])):
        return declared[1]
    agreeing = {}
    for separator in SEPARATORS:
        width, rows = _usual_width(_sample(head, separator))
        if width > 1:
            agreeing[separator] = rows
    return max(agreeing, key=agreeing.__getitem__, default=",")


def split_cells(
    head: list[str], rest: TextIO, separator: str, header: int | None
) -> Iterator[pd.DataFrame]:
    """A file's cells, in blocks. Lines above the table's first full-width row are left out.

    An empty line is a row only in a table of one column, and never at the end of the file.
    """
    first = _first_row(head, separator, header)
    line = first[0]
    size = max(BLOCK_CHARACTERS, BLOCK_CHARACTERS_A_COLUMN * len(first[1]))
    block = "".join(head[line - 1 :])
    while block := _whole_lines(block + rest.read(size), rest):
        cells, line = _split_quickly(block, separator, line, len(first[1])) or _split_slowly(
            block, rest, separator, line, first
        )
        block = ""
        yield cells


def _first_row(head: list[str], separator: str, header: int | None) -> Row:
    sample = _sample(head, separator, header or 1)
    width, _ = _usual_width(sample)
    if header == 0:
        sample = _sample(head, separator, with_blanks=True)
    # One field short is a header without its rows' trailing separator, rather than a title.
    least = width - 1 if width > 3 or _all_end_blank(sample, width) else width
    return next((row for row in sample if header or len(row[1]) >= least), (header or 1, [""]))


def _whole_lines(block: str, rest: TextIO) -> str:
    """`block`, continued to the end of a line that is not empty."""
    ending = rest.readline()
    while ending and not ending.strip("\n") and (line := rest.readline()):
        ending += line
    if ending.strip("\n") and ending.endswith("\n"):
        return block + ending
    last = (block + ending).rstrip("\n")
    return last and last + "\n"


def _split_quickly(
    block: str, separator: str, start: int, width: int
) -> tuple[pd.DataFrame, int] | None:
    """The cells of a regular block, and the next line's number. Arrow is ten times faster."""
    if _is_padded(block, separator):
        return None
    names = [str(position) for position in range(width)]
    end = start + block.count("\n")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=width > 1, newlines_in_values='"' in block
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        lines: Iterable[int] = range(start, end)
        # Arrow numbers no lines, and forgives a quote that is left open.
        if len(table) != end - start or table[-1][-1].as_py().endswith("\n"):
            reader = csv.reader(io.StringIO(block), delimiter=separator, strict=True)
            ends = [(start + reader.line_num, bool(fields) or width == 1) for fields in reader]
            starts = [start, *(line for line, _ in ends)]
            lines = [line for line, (_, is_row) in zip(starts, ends, strict=False) if is_row]
    except (pa.ArrowInvalid, csv.Error):
        return None
    return table.to_pandas().set_axis(range(width), axis="columns").set_axis(lines), end


def _split_slowly(
    block: str, rest: TextIO, separator: str, start: int, first: Row
) -> tuple[pd.DataFrame, int]:
    """As `_split_quickly`, for any block. A value that is left open takes lines from `rest`."""
    width, needed = len(first[1]), _filled_width(first[1])
    rows: dict[int, list[str]] = {}
    line, end = start, start + block.count("\n")
    for following, cells in _records(chain(io.StringIO(block), rest), separator, start):
        is_blank = _is_blank(cells)
        if not is_blank and (len(cells) < needed or _filled_width(cells) > width):
            raise InputError(
                f"line {line} has {len(cells)} fields, but line {first[0]} has {width}. Mend or "
                f"remove the line (a value with {separator!r} in it needs quotes), or set "
                "data.read.separator or data.read.header."
            )
        if not _is_fence(cells) and (not is_blank or len(cells) > 1 or width == 1):
            rows[line] = cells[:width] + [""] * (width - len(cells))
        line = following
        if line >= end:
            break
    return pd.DataFrame(list(rows.values()), list(rows), range(width), dtype="str"), line


def _records(lines: Iterator[str], separator: str, number: int) -> Iterator[tuple[int, list[str]]]:
    """Each record's fields, after the number of the line that follows it."""

    def fields(record: str) -> list[str]:
        is_padded = _is_padded(record, separator)
        return next(csv.reader([record], delimiter=separator, skipinitialspace=is_padded))

    for line in lines:
        record = [line]
        try:
            cells = fields(line)
            if cells and cells[-1].endswith("\n"):
                # A quoted value goes on. A strict reader finds its end, or that it has none.
                more = chain([line], _noted(lines, record))
                next(csv.reader(more, delimiter=separator, skipinitialspace=True, strict=True))
                cells = fields("".join(record))
        except csv.Error as error:
            raise InputError(
                f'line {number} cannot be split into fields ({error}). Check its quotes (").'
            ) from None
        number += len(record)
        yield number, cells


def _noted(lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _is_padded(text: str, separator: str) -> bool:
    """Whether spaces separate the fields, or stand before a field's opening quote."""
    if separator == " ":
        return True
    if '"' not in text or ' "' not in text:
        return False
    return bool(re.search(f'[\n{re.escape(separator)}] +"', "\n" + text))


def _sample(head: list[str], separator: str, line: int = 1, with_blanks: bool = False) -> list[Row]:
    """The first rows from `line` on."""
    rows = []
    with suppress(InputError):  # The full reading reports it.
        records = _records(iter(head[line - 1 :]), separator, line)
        for following, cells in islice(records, SAMPLE_ROWS):
            if with_blanks or not _is_blank(cells):
                rows.append((line, cells or [""]))
            line = following
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of fields (the larger in a tie), and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _all_end_blank(rows: list[Row], width: int) -> bool:
    return not any(cells[-1].strip() for _, cells in rows if len(cells) == width)


def _filled_width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells)) or _is_fence(cells)


def _is_fence(cells: list[str]) -> bool:
    return len(cells) == 1 and cells[0].startswith("```")


def write_csv(table: pd.DataFrame, destination: Path | TextIO, *, header: bool = True) -> None:
    """Writes CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    guarded = table.replace(_FORMULA, "'", regex=True)
    names = pd.Series(table.columns, dtype=object).replace(_FORMULA, "'", regex=True)
    guarded.to_csv(destination, index=False, header=header and list(names), lineterminator="\n")
