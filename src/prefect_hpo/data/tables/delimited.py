"""CSV and its relatives: splitting them into cells of text by line number, and writing them."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from prefect_hpo.core.errors import InputError

# The comma comes last and so loses a tie: it may be a decimal mark.
SEPARATORS = "\t;|,"
SAMPLE_BYTES = 1 << 20
SAMPLE_ROWS = 200
# A lone sign and a signed number are not formulas.
_FORMULA = r"^(?=[=@\t\r]|[+-](?![\d.]*$))"


def find_separator(data: bytes) -> str:
    """The separator that gives the most rows of one width."""
    if declared := re.match(rb'"?sep=([\t;|,])"?\n', data):
        return declared[1].decode()
    agreeing = {}
    for separator in SEPARATORS:
        width, rows = _usual_width(_sample(data, separator))
        if width > 1:
            agreeing[separator] = rows
    return max(agreeing, key=agreeing.__getitem__, default=",")


def split_cells(data: bytes, separator: str, header: int | None) -> pd.DataFrame:
    """The cells of UTF-8 `data`. Lines above the table's first full-width row are left out."""
    sample = _sample(data, separator)
    width, _ = _usual_width([row for row in sample if row[0] >= (header or 0)])
    if header:
        start = header
    else:
        # One field short is a header without its rows' trailing separator, rather than a title.
        least = width - 1 if width > 3 or _all_end_blank(sample, width) else width
        start = next((line for line, cells in sample if len(cells) >= least), 1)
    body = b"".join(data.split(b"\n", start - 1)[start - 1 :])
    # Arrow is several times faster, but knows no padding, and forgives a quote that is left open.
    if separator != " " and not (b'"' in body and f'{separator} "'.encode() in body):
        with suppress(pa.ArrowInvalid, csv.Error):
            cells = _split_quickly(body, separator, width)
            if len(cells) == body.count(b"\n") + (not body.endswith(b"\n")):
                return cells.set_axis(pd.RangeIndex(start, start + len(cells)))
            # Rows span lines. A strict pass numbers them, and shows that no quote is left open.
            reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, strict=True)
            lines = [start, *(start + reader.line_num for _ in reader)][:-1]
            if len(lines) == len(cells):
                return cells.set_axis(lines)
    return _split_strictly(body, separator, start)


def _split_quickly(body: bytes, separator: str, width: int) -> pd.DataFrame:
    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator, ignore_empty_lines=False, newlines_in_values=b'"' in body
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    return table.to_pandas().set_axis(range(width), axis="columns")


def _split_strictly(body: bytes, separator: str, start: int) -> pd.DataFrame:
    reader = csv.reader(
        io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows: dict[int, list[str]] = {}
    line, width, needed = start, 0, 0
    try:
        for cells in reader:
            if not _is_blank(cells):
                if not rows:
                    width, needed = len(cells), _filled_width(cells)
                if len(cells) < needed or _filled_width(cells) > width:
                    raise InputError(
                        f"line {line} has {len(cells)} fields, but line {next(iter(rows))} has "
                        f"{width}. Mend or remove the line (a value with {separator!r} in it needs "
                        "quotes), or set data.read.separator or data.read.header."
                    )
                rows[line] = cells[:width] + [""] * (width - len(cells))
            line = start + reader.line_num
    except csv.Error as error:
        raise InputError(
            f'line {line} cannot be split into fields ({error}). Check its quotes (").'
        ) from None
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype="str")


def _sample(data: bytes, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with the line on which it starts."""
    text = io.StringIO(data[:SAMPLE_BYTES].decode(errors="ignore"))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    with suppress(csv.Error):  # The full reading reports it.
        for cells in islice(reader, SAMPLE_ROWS):
            if not _is_blank(cells):
                rows.append((line, cells))
            line = reader.line_num + 1
    return rows


def _usual_width(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """The commonest number of fields (the larger in a tie), and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _all_end_blank(rows: list[tuple[int, list[str]]], width: int) -> bool:
    return not any(cells[-1].strip() for _, cells in rows if len(cells) == width)


def _filled_width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells)) or (len(cells) == 1 and cells[0].startswith("```"))


def write_csv(table: pd.DataFrame, destination: Path | TextIO) -> None:
    """Writes CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    guarded = table.replace(_FORMULA, "'", regex=True)
    names = pd.Series(table.columns, dtype=object).replace(_FORMULA, "'", regex=True)
    guarded.to_csv(destination, index=False, header=list(names), lineterminator="\n")
