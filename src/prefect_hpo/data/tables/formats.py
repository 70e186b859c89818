"""Recognises a file's format by its content, and opens it.

A small file that would unpack into more than any real table of its size is refused.
"""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO, cast

import pandas as pd
import pyarrow as pa

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.tables.cleaning import clean_names, from_arrow, named_columns
from prefect_hpo.data.tables.encoding import ADVICE, MARKS, find_encoding
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.data.tables.layout import Layout, without_blank_rows
from prefect_hpo.study.sources import ReadOptions

VALUE_OPTIONS = {"decimal", "date_order", "missing", "text"}
LAYOUT_OPTIONS = {"header", "skip", "footer"}
OPTIONS = {
    "CSV": {"encoding", "separator", *LAYOUT_OPTIONS, *VALUE_OPTIONS},
    "Excel": {"sheet", *LAYOUT_OPTIONS, *VALUE_OPTIONS},
    "JSON Lines": {"encoding", *VALUE_OPTIONS},
    "Parquet": VALUE_OPTIONS,
}
ALWAYS_ALLOWED_BYTES = 200_000_000
LARGEST_RATIO = 200
ALWAYS_ALLOWED_CELLS = 50_000_000
MOST_CELLS_A_BYTE = 200
CHUNK_BYTES = 2**20
HEAD_LINES = 1000
PARQUET_BATCH_ROWS = 50_000
_GZIP = b"\x1f\x8b"
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["']([A-Z]{1,3})(\d{1,9})["'][^<>/]*>""")


@dataclass(frozen=True)
class Sheet:
    """Rows of one file's table. Unless it `is_typed`, the cells are text, indexed by line."""

    cells: pd.DataFrame
    format: str
    separator: str | None = None
    stored: Mapping[str, set[type]] = field(default_factory=dict)
    """The types that each column's values had, in a format that has types but is read as text."""
    arrow: pa.Table | None = None
    """Parquet's values before they became `cells`."""

    @property
    def is_typed(self) -> bool:
        return self.format in ("Parquet", "frame")


class TableFile:
    """A file in any supported format."""

    def __init__(
        self, name: str, path: Path, options: ReadOptions, expected: Expected | None = None
    ) -> None:
        self.name, self._path, self._expected = name, path, expected
        self._encoding = options.encoding
        with self._named_in_errors():
            self.format = self._recognise()
            refuse_options(options, self.format, OPTIONS[self.format])

    def sheets(self, options: ReadOptions) -> Iterator[Sheet]:
        """The table without rows, and then its rows: in batches, if a model expects them."""
        readers = {
            "CSV": self._csv,
            "Excel": self._workbook,
            "JSON Lines": self._json,
            "Parquet": self._parquet,
        }
        with self._named_in_errors():
            yield from readers[self.format](options)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except UnicodeError:
            raise InputError(f"{self.name}: it is not {self._encoding} text. {ADVICE}") from None
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            # An OSError's full text has the path, which may hold a secret.
            cause = getattr(error, "strerror", None) or error
            message = f"{self.name} is damaged or cut short ({cause}). Export it again."
            raise InputError(message) from None

    def _recognise(self) -> str:
        with self._bytes() as stream:
            start = stream.read(8)
            if re.match(rb"PAR1[\x00-\x1f]", start):
                return "Parquet"
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                return "Excel"
            stream.seek(0)
            usual = self._expected.usual.encoding if self._expected else None
            self._encoding = self._encoding or find_encoding(stream, usual)
        if self._encoding in ("utf-16", "utf-32") and not start.startswith(tuple(MARKS)):
            self._encoding += "-le"
        with self._text() as text:
            opening = text.read(CHUNK_BYTES)
        if "\0" in opening[:4]:
            raise UnicodeError
        if re.match(r"\s*<(!doctype|html|\?xml)", opening, re.IGNORECASE):
            raise InputError(
                "it is a web page or XML, not a table. Point data.source at the raw file."
            )
        is_json = re.match(r'\s*((```|//|#).*\s*)?(\[\s*)?\{\s*["\'}]', opening)
        return "JSON Lines" if is_json else "CSV"

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with self._path.open("rb") as stream:
            is_packed = stream.peek().startswith(_GZIP)
            yield cast(IO[bytes], _Unpacked(stream)) if is_packed else stream

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        with self._bytes() as stream:
            try:
                text = io.TextIOWrapper(stream, self._encoding)
            except LookupError:
                raise UnicodeError from None
            with text:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text

    def _content(self) -> bytes:
        data = self._path.read_bytes()
        return gunzip(data) if data.startswith(_GZIP) else data

    def _parquet(self, options: ReadOptions) -> Iterator[Sheet]:
        from pyarrow.parquet import ParquetFile

        with self._bytes() as stream:
            is_packed = isinstance(stream, _Unpacked)
            source = io.BytesIO(self._content()) if is_packed else stream
            size = source.seek(0, io.SEEK_END)
            file = ParquetFile(source, buffer_size=CHUNK_BYTES, pre_buffer=False)
            check_cells(file.metadata.num_rows, file.metadata.num_columns, size, "Save it as CSV")
            yield _stored_sheet(file.schema_arrow.empty_table(), 1)
            if not self._expected:
                yield _stored_sheet(file.read(), 1)
                return
            row = 1
            for batch in file.iter_batches(PARQUET_BATCH_ROWS):
                yield _stored_sheet(pa.table(batch), row)
                row += len(batch)

    def _csv(self, options: ReadOptions) -> Iterator[Sheet]:
        from prefect_hpo.data.tables.delimited import find_separator, split_cells

        with self._text() as text:
            head = list(islice(text, (options.header or 0) + HEAD_LINES))
            separator = options.separator or find_separator(head)
            blocks = split_cells(head, text, separator, options.header)
            if not self._expected:
                blocks = iter([pd.concat([*blocks] or [pd.DataFrame()])])
            for cells in _named_rows(Layout(blocks, options, self._expected)):
                yield Sheet(cells, "CSV", separator)

    def _json(self, options: ReadOptions) -> Iterator[Sheet]:
        with self._text() as text:
            stored = _json_records(text.read())
        cells = _as_cells(stored, options)
        yield Sheet(cells[:0], "JSON Lines")
        yield Sheet(cells, "JSON Lines", stored=_types(stored))

    def _workbook(self, options: ReadOptions) -> Iterator[Sheet]:
        stored = _workbook_rows(self._content(), options.sheet)
        cells = _as_cells(stored, options)
        last = max(without_blank_rows(cells).index, default=0)
        layout = Layout(iter([cells.loc[:last]]), options, self._expected)
        stored = stored[list(layout.names)].rename(columns=layout.names)
        for rows in _named_rows(layout):
            yield Sheet(rows, "Excel", stored=_types(stored.loc[rows.index]))


def refuse_options(options: ReadOptions, subject: str, allowed: Collection[str]) -> None:
    """Refuse an option that would have no effect."""
    for key in options.model_dump(exclude_defaults=True):
        if key not in allowed:
            raise InputError(f"data.read.{key} does not apply to {subject}. Remove it.")


def _named_rows(layout: Layout) -> Iterator[pd.DataFrame]:
    names = list(layout.names.values())
    yield pd.DataFrame(columns=names)
    for cells in layout.rows():
        yield cells[list(layout.names)].set_axis(names, axis="columns")


def _stored_sheet(table: pa.Table, first_row: int) -> Sheet:
    table = named_columns(table)
    cells = from_arrow(table).set_axis(range(first_row, first_row + len(table)))
    return Sheet(cells, "Parquet", arrow=table)


def _json_records(text: str) -> pd.DataFrame:
    is_array = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for line, piece in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            if piece.strip():
                records[line] = json.loads(piece)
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
    return stored.set_axis(clean_names(stored.columns), axis="columns")


def _workbook_rows(data: bytes, sheet_name: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if data.startswith(b"PK"):
        check_workbook(data)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet_name is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        elif sheet_name in book.sheet_names:
            shown = [sheet_name]
        else:
            raise unknown("data.read.sheet", sheet_name, book.sheet_names)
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
    return pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)


def _types(stored: pd.DataFrame) -> dict[str, set[type]]:
    def type_of(value: object) -> type:
        return int if isinstance(value, float) and value.is_integer() else type(value)

    filled = {name: column[column != ""].dropna() for name, column in stored.items()}
    return {name: set(map(type_of, column)) for name, column in filled.items()}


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


class _Unpacked(gzip.GzipFile):
    """A gzip stream that stops at the limit on its size."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed_size = packed.seek(0, io.SEEK_END)
        packed.seek(0)
        super().__init__(fileobj=packed, mode="rb")

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(self.read1, b""))
        return self._checked(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, chunk: bytes) -> bytes:
        _check_bytes(self.tell(), self._packed_size, "Unpack it first")
        return chunk


def gunzip(data: bytes) -> bytes:
    return _Unpacked(io.BytesIO(data)).read()


def check_workbook(data: bytes) -> None:
    """Refuses a vast workbook. The reader fills in every cell up to the furthest stray value."""
    try:
        book = zipfile.ZipFile(io.BytesIO(data))
        _check_bytes(sum(each.file_size for each in book.infolist()), len(data), "Save it as CSV")
        for part in book.infolist():
            rows, letters = 0, b""
            # Reading also shows whether the part is as small as it claims.
            for cell in _FILLED_CELL.finditer(book.read(part)):
                rows = max(rows, int(cell[2]))
                letters = max(letters, cell[1].rjust(3, b"@"))
            columns = sum((code - ord("@")) * 26**place for place, code in enumerate(letters[::-1]))
            check_cells(rows, columns, len(data), "Clear the cells far from the table")
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise InputError(f"it is not a readable Excel workbook ({error}). Save it again.") from None


def check_cells(rows: int, columns: int, size: int, remedy: str) -> None:
    if rows * columns > max(ALWAYS_ALLOWED_CELLS, MOST_CELLS_A_BYTE * size):
        raise InputError(
            f"its {size:,} bytes span {rows:,} rows by {columns:,} columns, over the limit of "
            f"{MOST_CELLS_A_BYTE} cells a byte. {remedy}."
        )


def _check_bytes(size: int, packed_size: int, remedy: str) -> None:
    if size > max(ALWAYS_ALLOWED_BYTES, LARGEST_RATIO * packed_size):
        raise InputError(
            f"it unpacks to over {LARGEST_RATIO} times its size, which is the limit. {remedy}."
        )
