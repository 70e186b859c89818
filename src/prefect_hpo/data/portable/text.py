"""Spells each value of a text column as training did, whichever way it has travelled."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from .values import FLAGS, clean

# What `pandas.read_csv`, and so a CSV request, turns into a gap before the model sees it.
LOST_IN_CSV = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>", "#N/A"}
)
_GAP_WORDS = LOST_IN_CSV | {"?"}
_NUMBER = re.compile(r"[-+]?([0-9]{1,25}\.?[0-9]{0,25}|\.[0-9]{1,25})([eE][-+]?[0-9]{1,2})?")
_MIDNIGHT = re.compile(r"(?<=^[0-9]{4}-[0-9]{2}-[0-9]{2})[ T]00:00:00(\.0+)?$")
# So few different values are always categories, and so many never are.
CATEGORIES = (20, 100_000)
FEW_ROWS = 8


class Texts(NamedTuple):
    """A column as each row's position among its different `values`, where `None` is a gap."""

    codes: Any
    values: Sequence[str | None]

    def as_column(self) -> Any:
        return pd.array(self.values, dtype="str").take(self.codes)


def spell(value: object) -> str:
    """A value as text in which 7 and 7.0 agree, since one gap turns integers into floats."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_text(column: pd.Series) -> pd.Series:
    """Each value as `spell` gives it, with a gap for empty text."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(spell, na_action="ignore")
    text = column.astype("str")
    return text.mask(text == "")


def words_per_value(column: pd.Series) -> float:
    """The mean number of words in a sample of a column's values."""
    sample = as_text(column.iloc[:: max(len(column) // 1000, 1)]).dropna()
    return float(sample.str.split().str.len().mean()) if len(sample) else 0.0


def distinct_texts(column: pd.Series) -> Texts:
    if isinstance(column.dtype, pd.StringDtype) and len(column) <= FEW_ROWS:
        values = [each if isinstance(each, str) else None for each in column.array]
        return Texts(np.arange(len(values)), values)
    if column.dtype == object and infer_dtype(column) != "string":
        # Objects may be unhashable, or equal as 1 and True are.
        column = column.map(spell, na_action="ignore")
    codes, distinct = column.array.factorize()
    gap = [None] if (codes < 0).any() else []  # It is last, where -1 points.
    return Texts(codes, [*map(spell, distinct.tolist()), *gap])


def _loosely(text: str) -> str:
    """What is left of clean text once a reader has taken it for a flag, a number or a date."""
    if text[:1].isalpha():
        return text.lower() if text.lower() in FLAGS else text
    if _NUMBER.fullmatch(text):
        return f"{Decimal(text).normalize():f}"
    return _MIDNIGHT.sub("", text)


def learn_text(column: pd.Series, markers: Sequence[str] = ()) -> dict[str, Any]:
    """What a schema must hold for `respelled` to restore this column's spelling.

    `spellings` has the categories that a route may change. The column is `exact` if it has outer
    spaces or the like. `words` are labels that look like gaps, and `gap` is the one that a gap
    must have been. Its numbers may all be `whole`, and with leading zeros have one `width`.
    """
    values = distinct_texts(column).values
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    given = map(spell, column.cat.categories) if is_categorical else values
    texts = {text: clean(text) for text in given if text is not None}
    words = _GAP_WORDS.intersection(texts.values()).difference(markers)
    is_exact = any(text != tidy for text, tidy in texts.items()) or not words.isdisjoint(["", "?"])
    entry: dict[str, Any] = {"exact": is_exact, "words": sorted(words)}
    is_free = not is_categorical and len(texts) > np.clip(len(column) / 2, *CATEGORIES)
    lost = [text for text, tidy in texts.items() if tidy in words and text in LOST_IN_CSV]
    if None not in values and (len(lost) == 1 or "" in lost or (is_free and not lost)):
        entry["gap"] = min(lost, default="")
    entry["keeps_empty"] = None not in values or "" in words
    widths = {len(tidy) if tidy.isdecimal() else 0 for tidy in texts.values() if tidy not in words}
    if len(widths) == 1 and any(tidy.startswith("0") for tidy in texts.values()):
        entry["width"] = widths.pop()
    entry["whole"] = any(map(str.isdecimal, texts.values())) and not any("." in t for t in texts)
    if not is_free:
        keys = {text: _loosely(tidy) for text, tidy in texts.items()}
        counts = Counter(keys.values())
        # `None` is for a key with several spellings, which are then left as they come.
        entry["spellings"] = {
            key: text if counts[key] == 1 else None
            for text, key in keys.items()
            if key != text or key in FLAGS or is_categorical
        }
    return entry


def respelled(texts: Texts, entry: dict[str, Any]) -> Texts:
    """A column as training spelled it."""
    spellings, width, gap = entry.get("spellings"), entry.get("width"), entry.get("gap")
    gaps = _GAP_WORDS.difference(entry.get("words", ()), [""] * entry.get("keeps_empty", False))
    gaps = gaps.union(entry.get("missing", ()))
    is_exact, is_whole = entry.get("exact"), entry.get("whole")

    def as_trained(text: str | None) -> str | None:
        if text is None or (tidy := clean(text)) in gaps:
            return gap
        if spellings and (key := _loosely(tidy)) in spellings:
            return str(spellings[key] or (text if is_exact else tidy))
        if is_whole and tidy.endswith(".0") and tidy[:-2].isdecimal():
            text = tidy = tidy[:-2]
        if width and tidy.isdecimal() and len(tidy) < width:
            return tidy.zfill(width)
        return text if is_exact and spellings is None else tidy

    return Texts(texts.codes, [as_trained(each) for each in texts.values])


def tidied(texts: Texts) -> Texts:
    """The text as a category: without outer spaces, and a gap if nothing is left."""
    return Texts(texts.codes, [(each and clean(each)) or None for each in texts.values])
