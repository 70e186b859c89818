"""Reads dates from text, in each order of day, month and year that could be meant."""

import pandas as pd

from prefect_hpo.core.errors import InputError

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


def look_like_dates(values: pd.Series) -> pd.Series:
    """Which values have the shape of a date, with or without a time."""
    return values.str.fullmatch(rf"(?:{YEAR_FIRST}|{NAMED_MONTH}|{ANY_ORDER}){TIME}")


def parse_dates(values: pd.Series) -> dict[str, pd.Series]:
    """`values` as dates under each order, with gaps where that order gives no real date.

    If no value depends on the order, the only key is "". Times with an offset become UTC.
    """
    has_zone = values.str.contains(rf"{CLOCK}{ZONE}$")
    if has_zone.any() and not has_zone.all():
        raise InputError(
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
