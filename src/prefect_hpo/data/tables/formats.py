"""Recognises a file's format by its content, and opens it.

A small file that would unpack into more than any real table of its size is refused.
"""

import codecs
import gzip
import io
import json
import logging
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.tables.cleaning import clean_names, from_arrow
from prefect_hpo.data.tables.layout import find_table
from prefect_hpo.study.sources import ReadOptions

logger = logging.getLogger(__name__)

VALUE_OPTIONS = {"decimal", "date_order", "missing", "text"}
LAYOUT_OPTIONS = {"header", "skip", "footer"}
LIKELY_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
ALWAYS_ALLOWED_BYTES = 200_000_000
LARGEST_RATIO = 200
ALWAYS_ALLOWED_CELLS = 50_000_000
MOST_CELLS_A_BYTE = 200
CHUNK_BYTES = 2**24
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["']([A-Z]{1,3})(\d{1,9})["'][^<>/]*>""")


@dataclass(frozen=True)
class Sheet:
    """One file's table. Unless it is Parquet, the cells are text, indexed by line or row."""

    cells: pd.DataFrame
    format: str
    booleans: frozenset[str] = frozenset()
    """Columns in which the format stored booleans."""
    separator: str | None = None


def open_file(data: bytes, name: str, options: ReadOptions) -> Sheet:
    """The table in a file of any supported format."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gunzip(data)
        if re.match(rb"PAR1[\x00-\x1f]", data):
            return _open_parquet(data, options)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _open_workbook(data, options)
        return _open_text(_as_utf8(data, name, options.encoding), options)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Export it again.") from None


def refuse_options(options: ReadOptions, subject: str, allowed: Collection[str] = ()) -> None:
    """Refuse an option that would have no effect."""
    for key in options.model_dump(exclude_defaults=True):
        if key not in allowed:
            raise InputError(f"data.read.{key} does not apply to {subject}. Remove it.")


def _open_parquet(data: bytes, options: ReadOptions) -> Sheet:
    from pyarrow.parquet import ParquetFile

    refuse_options(options, "Parquet")
    file = ParquetFile(pa.BufferReader(data))
    check_cells(file.metadata.num_rows, file.metadata.num_columns, data, "Save it as CSV")
    return Sheet(from_arrow(file.read()), "Parquet")


def _as_utf8(data: bytes, name: str, encoding: str | None) -> bytes:
    from charset_normalizer import from_bytes

    advice = "Set data.read.encoding, or save it as UTF-8 CSV, Parquet, JSON Lines or Excel."
    if encoding is None:
        match = from_bytes(data, cp_isolation=LIKELY_ENCODINGS, preemptive_behaviour=False).best()
        if match is None:
            raise InputError(f"it is not text in UTF-8, UTF-16 or Windows-1252. {advice}")
        encoding, text = match.encoding, str(match)
        if encoding == "cp1252":
            logger.warning("Read %s as Windows-1252. If wrong, set data.read.encoding.", name)
    else:
        try:
            text = data.decode(encoding)
        except (UnicodeError, LookupError):
            raise InputError(f"it is not {encoding} text. {advice}") from None
    if "\0" in text[:4]:
        raise InputError(f"it is binary, or UTF-16 without a byte-order mark. {advice}")
    utf8 = (data if encoding == "utf_8" else text.encode()).removeprefix(codecs.BOM_UTF8)
    return utf8.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in utf8 else utf8


def _open_text(data: bytes, options: ReadOptions) -> Sheet:
    from prefect_hpo.data.tables.delimited import find_separator, split_cells

    if re.match(rb"\s*<(!doctype|html|\?xml)", data, re.IGNORECASE):
        raise InputError("it is a web page or XML, not a table. Point data.source at the raw file.")
    if re.match(rb'\s*((```|//|#).*\s*)?(\[\s*)?\{\s*["\'}]', data):
        return _open_json(data, options)
    refuse_options(options, "CSV", {"encoding", "separator", *LAYOUT_OPTIONS, *VALUE_OPTIONS})
    separator = options.separator or find_separator(data)
    cells, names = find_table(split_cells(data, separator, options.header), options)
    return Sheet(cells.set_axis(names, axis=1), "CSV", separator=separator)


def _open_json(data: bytes, options: ReadOptions) -> Sheet:
    refuse_options(options, "JSON Lines", {"encoding", *VALUE_OPTIONS})
    is_array = data.lstrip().startswith(b"[")
    records: dict[int, Any] = {}
    for line, text in enumerate([data] if is_array else data.split(b"\n"), 1):
        try:
            if text.strip():
                records[line] = json.loads(text)
        except json.JSONDecodeError as error:
            raise InputError(
                f"line {line + error.lineno - 1} is not valid JSON ({error.msg}). "
                "JSON Lines has one whole object on each line."
            ) from None
    if is_array:
        records = dict(enumerate(records[1], 1))
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"record {line} is not a JSON object. Write each row as {{...}}.")
    stored = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    stored.columns = clean_names(stored.columns)
    cells = _as_cells(stored, options)
    return Sheet(cells, "JSON Lines", _boolean_columns(stored))


def _open_workbook(data: bytes, options: ReadOptions) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    refuse_options(options, "Excel", {"sheet", *LAYOUT_OPTIONS, *VALUE_OPTIONS})
    if data.startswith(b"PK"):
        check_workbook(data)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if options.sheet is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        elif options.sheet in book.sheet_names:
            shown = [options.sheet]
        else:
            raise unknown("data.read.sheet", options.sheet, book.sheet_names)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in shown}
        filled = [name for name, sheet in sheets.items() if sheet.height]
        # A cover sheet with a few lines of notes is no rival to the table.
        tables = [name for name in filled if min(sheets[name].height, sheets[name].width) > 1]
        filled = tables or filled
        if len(filled) > 1:
            raise InputError(f"it has several sheets. Set data.read.sheet to one of {filled}.")
        rows: Sequence[Any] = sheets[filled[0]].to_python(skip_empty_area=False) if filled else []
    except CalamineError as error:
        raise InputError(
            f"it is not a readable Excel workbook ({error}). Unpack a zip archive first."
        ) from None
    stored = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)
    cells, names = find_table(_as_cells(stored, options), options)
    booleans = _boolean_columns(stored.loc[cells.index, cells.columns].set_axis(names, axis=1))
    return Sheet(cells.set_axis(names, axis=1), "Excel", booleans)


def _boolean_columns(stored: pd.DataFrame) -> frozenset[str]:
    return frozenset(name for name, column in stored.items() if bool in map(type, column))


def _as_cells(stored: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Cells of any type as the text that a CSV would hold, so that one set of rules types both."""

    def spell(value: object) -> str:
        if isinstance(value, str):
            return value
        if value is None or value != value:
            return ""
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", options.decimal or ".")
        if isinstance(value, bool | list | dict):
            return json.dumps(value, ensure_ascii=False)
        return str(value)

    return stored.map(spell).astype("str")


def gunzip(data: bytes) -> bytes:
    chunks, size = [], 0
    with gzip.open(io.BytesIO(data)) as packed:
        while chunk := packed.read(CHUNK_BYTES):
            size += len(chunk)
            _check_bytes(size, data, "Unpack it first")
            chunks.append(chunk)
    return b"".join(chunks)


def check_workbook(data: bytes) -> None:
    """Refuses a vast workbook. The reader fills in every cell up to the furthest stray value."""
    try:
        book = zipfile.ZipFile(io.BytesIO(data))
        _check_bytes(sum(each.file_size for each in book.infolist()), data, "Save it as CSV")
        for part in book.infolist():
            rows, letters = 0, b""
            # Reading also shows whether the part is as small as it claims.
            for cell in _FILLED_CELL.finditer(book.read(part)):
                rows = max(rows, int(cell[2]))
                letters = max(letters, cell[1].rjust(3, b"@"))
            columns = sum((code - ord("@")) * 26**place for place, code in enumerate(letters[::-1]))
            check_cells(rows, columns, data, "Clear the cells far from the table")
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise InputError(f"it is not a readable Excel workbook ({error}). Save it again.") from None


def check_cells(rows: int, columns: int, data: bytes, remedy: str) -> None:
    if rows * columns > max(ALWAYS_ALLOWED_CELLS, MOST_CELLS_A_BYTE * len(data)):
        raise InputError(
            f"its {len(data):,} bytes span {rows:,} rows by {columns:,} columns, over the limit of "
            f"{MOST_CELLS_A_BYTE} cells a byte. {remedy}."
        )


def _check_bytes(size: int, data: bytes, remedy: str) -> None:
    if size > max(ALWAYS_ALLOWED_BYTES, LARGEST_RATIO * len(data)):
        raise InputError(
            f"it unpacks to over {LARGEST_RATIO} times its size, which is the limit. {remedy}."
        )
