"""Short cuts through Arrow's casts for the usual columns. They change speed, never the result."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prefect_hpo.data.tables.numbers import EITHER_WAY
from prefect_hpo.data.tables.stored import whole_numbers

USUAL_GAPS = ["", " ", "?", "NA", "N/A", "NULL", "null", "None"]
SAMPLE_ROWS = 100


def plain_numbers(cells: pd.Series, marks: str) -> tuple[str, pd.Series] | None:
    """The decimal mark ("" for integers) and values of a column of bare numbers, if it is one."""
    text = pa.array(cells)
    head = cells.head(SAMPLE_ROWS)
    if (whole := _cast(text, pa.int64())) is not None:
        # Codes like 007 sort between "00" and "1".
        is_code = pc.and_(pc.greater_equal(text, "00"), pc.less(text, "1"))
        if pc.any(is_code).as_py() or whole.null_count == len(whole):
            return None
        return "", whole_numbers(pd.Series(pd.arrays.ArrowExtensionArray(whole), dtype="Int64"))
    telling = head[~head.str.fullmatch(EITHER_WAY)]
    mark = next((mark for mark in marks if telling.str.contains(mark, regex=False).any()), None)
    if mark is None or (mark == "," and cells.str.contains(".", regex=False).any()):
        return None
    numbers = _cast(text if mark == "." else pc.replace_substring(text, ",", "."), pa.float64())
    return None if numbers is None else (mark, numbers.to_pandas())


def iso_dates(cells: pd.Series) -> pd.Series | None:
    """The values of a column of ISO 8601 dates, if it is one."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        dates = _cast(pa.array(cells), kind)
        if dates is not None and dates.null_count < len(dates):
            return dates.to_pandas()
    return None


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        # A cast that fails still visits every value, so the first rows go ahead.
        _without_gaps(text[:SAMPLE_ROWS]).cast(kind)
        return _without_gaps(text).cast(kind)
    return None


def _without_gaps(text: pa.Array) -> pa.Array:
    is_gap = pc.is_in(text, pa.array(USUAL_GAPS, text.type))
    return pc.if_else(is_gap, None, text) if pc.any(is_gap).as_py() else text
