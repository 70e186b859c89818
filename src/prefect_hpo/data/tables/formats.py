"""Recognises a file's format by its content, and opens it."""

import io
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, TextIO, cast

import pandas as pd
import pyarrow as pa

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.tables.cleaning import from_arrow, named_columns
from prefect_hpo.data.tables.encoding import ADVICE, MARKS, find_encoding
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.data.tables.layout import Layout, without_blank_rows
from prefect_hpo.data.tables.limits import Unpacked, check_cells, gunzip
from prefect_hpo.data.tables.typed_cells import as_cells, json_records, value_types, workbook_rows
from prefect_hpo.study.sources import ReadOptions

VALUE_OPTIONS = {"decimal", "date_order", "missing", "text"}
LAYOUT_OPTIONS = {"header", "skip", "footer"}
OPTIONS = {
    "CSV": {"encoding", "separator", *LAYOUT_OPTIONS, *VALUE_OPTIONS},
    "Excel": {"sheet", *LAYOUT_OPTIONS, *VALUE_OPTIONS},
    "JSON Lines": {"encoding", *VALUE_OPTIONS},
    "Parquet": VALUE_OPTIONS,
}
CHUNK_BYTES = 2**20
HEAD_LINES = 1000
PARQUET_BATCH_ROWS = 50_000
_GZIP = b"\x1f\x8b"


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
            yield cast(IO[bytes], Unpacked(stream)) if is_packed else stream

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
            is_packed = isinstance(stream, Unpacked)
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
            stored = json_records(text.read())
        cells = as_cells(stored, options)
        yield Sheet(cells[:0], "JSON Lines")
        yield Sheet(cells, "JSON Lines", stored=value_types(stored))

    def _workbook(self, options: ReadOptions) -> Iterator[Sheet]:
        stored = workbook_rows(self._content(), options.sheet)
        cells = as_cells(stored, options)
        last = max(without_blank_rows(cells).index, default=0)
        layout = Layout(iter([cells.loc[:last]]), options, self._expected)
        stored = stored[list(layout.names)].rename(columns=layout.names)
        for rows in _named_rows(layout):
            yield Sheet(rows, "Excel", stored=value_types(stored.loc[rows.index]))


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
