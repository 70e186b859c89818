"""Refuses a small file that would unpack into more than any real table of its size."""

import gzip
import io
import re
import zipfile
from typing import IO

from prefect_hpo.core.errors import InputError

ALWAYS_ALLOWED_BYTES = 200_000_000
LARGEST_RATIO = 200
ALWAYS_ALLOWED_CELLS = 50_000_000
MOST_CELLS_A_BYTE = 200
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["']([A-Z]{1,3})(\d{1,9})["'][^<>/]*>""")


class Unpacked(gzip.GzipFile):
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
    return Unpacked(io.BytesIO(data)).read()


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
