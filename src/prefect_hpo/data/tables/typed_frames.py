"""Finds the columns of a typed table that are text only because nothing has read them yet."""

import re
from collections.abc import Collection, Iterable

import pandas as pd
from pandas.api.types import infer_dtype

from prefect_hpo.data.portable import parsing
from prefect_hpo.data.portable.values import ALWAYS_MISSING, MISSING_AMONG_NUMBERS, cleaned

GLANCE_ROWS = 100
SHORTEST_CODE = 4
SHORTEST_DATE = len("1/2/24")
_MAY_BE_A_VALUE = re.compile(rf"\W*\d|\s*(?:\w+, )?(?:\d|{parsing.MONTH} \d)")
_GAP = re.compile(rf"[?]?|{MISSING_AMONG_NUMBERS}")


def untyped_text(
    frame: pd.DataFrame, names: Iterable[str], markers: Collection[str]
) -> pd.DataFrame:
    """The named columns that may be measurements or dates, as cells with a fresh index."""
    cells, dtypes = {}, frame.dtypes.to_dict()
    for name in names:
        if dtypes[name].kind not in "OU" or _are_plainly_words(frame[name], markers):
            continue
        present = frame[name].dropna()
        if infer_dtype(present) == "string" and not _is_meant(present.astype("str"), markers):
            cells[name] = frame[name].astype("str").fillna("").reset_index(drop=True)
    return pd.DataFrame(cells, pd.RangeIndex(len(frame)), copy=False)


def _are_plainly_words(column: pd.Series, markers: Collection[str]) -> bool:
    """Whether a glance at evenly spread rows finds words, and nothing like a number or a date."""
    glance = column.array[:: max(1, len(column) // GLANCE_ROWS)].to_numpy()
    values = {value.strip() for value in glance if isinstance(value, str)}
    if any(map(_MAY_BE_A_VALUE.match, values)):
        return False
    return any(value not in markers and not _GAP.fullmatch(value) for value in values)


def _is_meant(text: pd.Series, markers: Collection[str]) -> bool:
    """Whether this is text on purpose: nothing but gaps, a few grades, or codes of one width."""
    counts = text.value_counts(sort=False)
    few = counts.index[: parsing.MOST_GRADES + 1].tolist()
    if len(few) <= parsing.MOST_GRADES and counts.min() > 1 and max(map(len, few)) < SHORTEST_DATE:
        return True  # As below, but a wide table may have thousands of these.
    values = cleaned(pd.Series(counts.index, dtype="str"))
    is_gap = values.isin([*ALWAYS_MISSING, *markers]) | values.str.fullmatch(MISSING_AMONG_NUMBERS)
    values = values[~is_gap]
    if parsing.look_like_dates(values).mean() > 0.5:
        return False
    if not parsing.are_measurements(values, counts.reset_index(drop=True)):
        return True
    widths = values.str.len()
    is_one_width = widths.min() == widths.max() >= SHORTEST_CODE
    return bool(is_one_width and not is_gap.any() and values.str.fullmatch("[0-9]+").all())
