"""Tells categories that training saw from new ones, without keeping any of them."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.data.portable.text import distinct_texts, respelled, tidied

# Two bytes a value: too few to say which value it was, and enough for this many of them.
MOST_MARKS = 10_000
MOST_USUAL_NOVELTY = 0.25


def _marks(values: Sequence[str | None]) -> Any:
    return np.array([zlib.crc32((each or "").encode()) % 2**16 for each in values], np.uint16)


def marks_of(column: pd.Series) -> Any:
    """A conformed column's marks, or `None` if new values are usual in it."""
    counts = column.value_counts()
    # The share of rows whose value occurs once is about that of later rows with a new one.
    if len(counts) > MOST_MARKS or (counts == 1).sum() > MOST_USUAL_NOVELTY * counts.sum():
        return None
    return np.unique(_marks(counts.index.tolist()))


def count_new(column: pd.Series, entry: dict[str, Any]) -> tuple[int, int]:
    """How many of a raw column's values training never saw, and how many it has."""
    codes, values = tidied(respelled(distinct_texts(column), entry))
    is_filled = np.array([each is not None for each in values], bool)
    is_new = is_filled & ~np.isin(_marks(values), entry["marks"])
    return int(is_new[codes].sum()), int(is_filled[codes].sum())
