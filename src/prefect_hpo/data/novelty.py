"""Tells categories that training saw from new ones, without keeping any of them."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.data.portable.columns import Schema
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


class Novelty:
    """Counts, over batches of raw rows, each input's values and those that training never saw."""

    def __init__(self, schema: Schema) -> None:
        self._entries = {name: entry for name, entry in schema.items() if "marks" in entry}
        self._new: Counter[str] = Counter()
        self._filled: Counter[str] = Counter()

    def add(self, rows: pd.DataFrame) -> None:
        for name, entry in self._entries.items():
            codes, values = tidied(respelled(distinct_texts(rows[name]), entry))
            is_filled = np.array([each is not None for each in values], bool)
            self._filled[name] += is_filled[codes].sum()
            self._new[name] += (is_filled & ~np.isin(_marks(values), entry["marks"]))[codes].sum()

    def mostly_new(self) -> dict[str, float]:
        """The share of new values, for each column where they are the most."""
        filled = self._filled
        return {
            name: new / filled[name] for name, new in self._new.items() if new > filled[name] / 2
        }
