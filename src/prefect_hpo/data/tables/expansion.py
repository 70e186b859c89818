"""Refuses a small file that would unpack into more than any real table of its size."""

import gzip
import io
import re
import zipfile

from prefect_hpo.core.errors import InputError

ALWAYS_ALLOWED_BYTES = 200_000_000
LARGEST_RATIO = 200
ALWAYS_ALLOWED_CELLS = 50_000_000
MOST_CELLS_A_BYTE = 200
CHUNK_BYTES = 2**24
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["']([A-Z]{1,3})(\d{1,9})["'][^<>/]*>""")


def gunzip(data: bytes) -> bytes:
    chunks, size = [], 0
    with gzip.open(io.BytesIO(data)) as packed:
        while chunk := packed.read(CHUNK_BYTES):
            _check_bytes(size := size + len(chunk), data, "Unpack it first")
            chunks.append(chunk)
    return b"".join(chunks)


def check_workbook(data: bytes) -> None:
    """The reader fills in every cell up to the furthest, so one stray value can cost gigabytes."""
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
