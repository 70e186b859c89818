"""What a check can find, and how it names rows for people."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Rows

Sign = Literal[
    "labels", "units", "column", "strays", "missing_column", "leak", "lost_rows", "repeats"
]
# These are wrong however long they last, so only a person can accept them.
NEVER_REAL: tuple[Sign, ...] = ("units", "leak", "repeats")


@dataclass(frozen=True)
class Finding:
    """A sign of an accident. `rows` are positions in the table, or empty for all of it."""

    sign: Sign
    column: str | None
    evidence: str
    rows: Rows = field(default_factory=lambda: np.arange(0))

    def in_words(self, dataset: Dataset, numbers: Rows) -> str:
        """The evidence, led by its rows. `numbers` has each row's number in the source."""
        if not len(self.rows):
            return f"{self.evidence[0].upper()}{self.evidence[1:]}."
        return f"In {rows_in_words(self.rows, dataset, numbers)}, {self.evidence}."


def rows_in_words(rows: Rows, dataset: Dataset, numbers: Rows) -> str:
    count, first, last = len(rows), numbers[rows].min(), numbers[rows].max()
    where = f"{count:,} rows between row {first:,} and row {last:,}"
    if last - first + 1 == count:
        where = f"rows {first:,} to {last:,}" if count > 1 else f"row {first:,}"
    if dataset.times is None:
        return where
    times = dataset.times[rows]
    ends = dict.fromkeys(_moment(each, dataset) for each in (times.min(), times.max()))
    return f"{where} ({' to '.join(ends)})"


def _moment(time: float, dataset: Dataset) -> str:
    if not dataset.dated:
        return f"time {time:.12g}"
    return f"{pd.Timestamp(time, unit='s'):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
