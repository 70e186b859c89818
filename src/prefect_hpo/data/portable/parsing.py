"""Reads numbers and dates from text, with each decimal mark or date order that could be meant.

`plain_numbers` and `iso_dates` are short cuts through Arrow's casts for the usual columns. They
change speed, never the result.
"""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .values import whole_numbers

GROUP_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
SIGN = "[-+\u2212]?"
# 1.234 is one and a bit, or over a thousand.
EITHER_WAY = rf"{SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}"
WITH_UNIT = r"[-+(]?[$€£¥₹]? ?-?[0-9][0-9.,]* ?(?:[-%)$€£¥]|°?[A-Za-zµ][A-Za-z/²³]{0,4})?"
# Above this many different values, numbers are measurements rather than grades like 1, 2, 3, 4+.
MOST_GRADES = 12
ZONE = r" ?(?:Z|UTC|GMT|[-+][0-9]{2}:?(?:[0-9]{2})?)"
CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AaPp][Mm])?"
TIME = rf"(?:(?:T|,? +){CLOCK}(?:{ZONE})?)?"
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}[.]?"
DAY = "(?:0?[1-9]|[12][0-9]|3[01])"
YEAR = "[12][0-9]{3}"
YEAR_FIRST = rf"(?:{YEAR}|9999)[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}"
NAMED_MONTH = (
    r"(?:[MTWFS][a-z]{2,8}, )?"
    rf"(?:{DAY}(?:st|nd|rd|th|[.])?[- ]?{MONTH}|{MONTH} {DAY}(?:st|nd|rd|th)?)"
    rf",?(?:[- ]?{YEAR}|[- ][0-9]{{2}})"
)
# With dots and a short year, both digits are needed, or version 1.2.10 would be a date.
ANY_ORDER = (
    rf"{DAY}[-/.]{DAY}[-/.](?:{YEAR}|9999)|[0-9]{{1,2}}[-/]{DAY}[-/][0-9]{{2}}"
    r"|[0-3][0-9][.](?:0[1-9]|1[0-2])[.][0-9]{2}"
)
FIELDS = r"^([0-9]+)[-/.]([0-9]+)[-/.]([0-9]+)"
REORDERED = {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2", "ymd": r"\1-\2-\3"}
USUAL_GAPS = ["", " ", "?", "NA", "N/A", "NULL", "null", "None"]
HEAD_ROWS = 100


def are_numbers(values: pd.Series, decimal: str) -> pd.Series:
    """Which values are numbers when `decimal` is the decimal mark."""
    group = "[,]" if decimal == "." else "[.]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}|{GROUP_SPACES})[0-9]{{3}})+"
    digits = rf"(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return values.str.fullmatch(rf"{SIGN}(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?)")


def are_codes(values: pd.Series) -> bool:
    """Whether reading these as numbers would lose leading zeros."""
    return bool(values.str.fullmatch("0[0-9]+").any() and not values.str.contains("[.,]").any())


def parse_numbers(values: pd.Series, decimal: str) -> pd.Series | None:
    """`values` as numbers, or None for integers too long to keep their digits."""
    group = "," if decimal == "." else "."
    bare = values.str.replace(rf"^\+|[{group}]|{GROUP_SPACES}", "", regex=True)
    bare = bare.str.replace(decimal, ".").str.replace("\u2212", "-")
    is_whole = bare.str.fullmatch("-?[0-9]+").all()
    try:
        numbers = pa.array(bare).cast(pa.int64() if is_whole else pa.float64())
    except pa.ArrowInvalid:
        return None
    parsed = pd.Series(pd.arrays.ArrowExtensionArray(numbers), index=values.index)
    return parsed.astype("Int64" if is_whole else "float64")


def are_measurements(numbers: pd.Series, counts: pd.Series) -> bool:
    """Whether these different values, each seen `counts` times, would be wrong as categories."""
    never_repeat = counts[numbers.index].max() == 1
    return len(numbers) > MOST_GRADES or (len(numbers) > 2 and bool(never_repeat))


def with_one_unit(values: pd.Series) -> pd.Series:
    """The values that are a number with the column's usual unit, such as $12 or 3.5 kg."""
    values = values[values.str.fullmatch(WITH_UNIT)]
    units = values.str.replace("[-+0-9., ]", "", regex=True)
    if not (units != "").any():
        return values[values.str.endswith("-")]
    return values[units == units[units != ""].mode()[0]]


def look_like_dates(values: pd.Series) -> pd.Series:
    """Which values have the shape of a date, with or without a time."""
    return values.str.fullmatch(rf"(?:{YEAR_FIRST}|{NAMED_MONTH}|{ANY_ORDER}){TIME}")


def have_zone(values: pd.Series) -> pd.Series:
    """Which values end in a time with a zone."""
    return values.str.contains(rf"{CLOCK}{ZONE}$")


def parse_dates(values: pd.Series) -> dict[str, pd.Series]:
    """`values` as dates under each order, with gaps where that order gives no real date.

    If no value depends on the order, the only key is "". Times with an offset become UTC.
    """
    has_zone = have_zone(values)
    if has_zone.any() and not has_zone.all():
        raise ValueError(
            f"mixes times with a zone ({values[has_zone].iloc[0]!r}) and without "
            f"({values[~has_zone].iloc[0]!r}). Write them all one way."
        )
    utc = bool(has_zone.any())
    depends = values.str.fullmatch(rf"(?:{ANY_ORDER}){TIME}")
    fixed = values[~depends].str.replace(FIELDS, REORDERED["ymd"], regex=True)
    if not depends.any():
        return {"": _parse(fixed, utc)}
    return {
        order: _parse(pd.concat([fixed, _year_first(values[depends], order)]), utc)[values.index]
        for order in REORDERED
    }


def _year_first(values: pd.Series, order: str) -> pd.Series:
    values = values.str.replace(FIELDS, REORDERED[order], regex=True)
    # The POSIX rule for short years: 69 to 99 are in the last century.
    values = values.str.replace(r"^(69|[7-9][0-9])-", r"19\1-", regex=True)
    return values.str.replace(r"^([0-9]{2})-", r"20\1-", regex=True)


def _parse(values: pd.Series, utc: bool) -> pd.Series:
    """Dates that start with their year or name their month."""
    is_numeric = values.str.match("[0-9]+-[0-9]")
    # Checked here, because the forgiving parser below would swap a month of 13 with the day.
    values = values.mask(
        is_numeric & ~values.str.match(rf"[0-9]{{4}}-(?:0?[1-9]|1[0-2])-{DAY}(?:\D|$)")
    )
    dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=utc).dt.as_unit("us")
    rest = values[dates.isna()].dropna()
    if len(rest):
        others = pd.to_datetime(rest, format="mixed", errors="coerce", utc=utc)
        dates = dates.fillna(others.dt.as_unit("us"))
    return dates


def plain_numbers(cells: pd.Series, marks: str) -> tuple[str, pd.Series] | None:
    """The decimal mark ("" for integers) and values of a column of bare numbers, if it is one."""
    text = pa.array(cells)
    head = cells.head(HEAD_ROWS)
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
        _without_gaps(text[:HEAD_ROWS]).cast(kind)
        return _without_gaps(text).cast(kind)
    return None


def _without_gaps(text: pa.Array) -> pa.Array:
    is_gap = pc.is_in(text, pa.array(USUAL_GAPS, text.type))
    return pc.if_else(is_gap, None, text) if pc.any(is_gap).as_py() else text
