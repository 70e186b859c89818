"""Reads numbers from text, with either decimal mark."""

import pandas as pd
import pyarrow as pa

GROUP_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
SIGN = "[-+\u2212]?"
# 1.234 is one and a bit, or over a thousand.
EITHER_WAY = rf"{SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}"
WITH_UNIT = r"[-+(]?[$€£¥₹]? ?-?[0-9][0-9.,]* ?(?:[-%)$€£¥]|°?[A-Za-zµ][A-Za-z/²³]{0,4})?"
# Above this many different values, numbers are measurements rather than grades like 1, 2, 3, 4+.
MOST_GRADES = 12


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
