"""Hashes of a table's rows, by which a later table's are unchanged, corrected, new or gone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefect_hpo.data.identity import Hashes, mix

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class KnownRows:
    """A hash of each row's values in `columns`, and one that has its label too, in their order.

    The first models stored no labels, and their `labelled` is `None`.
    """

    columns: Sequence[str]
    features: Hashes
    labelled: Hashes | None

    @classmethod
    def of(cls, columns: Sequence[str], features: Hashes, labels: Hashes) -> "KnownRows":
        return cls(columns, features, mix(features + labels))

    def __len__(self) -> int:
        return len(self.features)

    def __add__(self, other: "KnownRows") -> "KnownRows":
        parts = [each.labelled for each in (self, other) if each.labelled is not None]
        labelled = np.concatenate(parts) if len(parts) == 2 else None
        return KnownRows(self.columns, np.concatenate([self.features, other.features]), labelled)

    def __getitem__(self, rows: Any) -> "KnownRows":
        labelled = None if self.labelled is None else self.labelled[rows]
        return KnownRows(self.columns, self.features[rows], labelled)


@dataclass(frozen=True)
class Changes:
    """Which of today's rows are `changed`, and which of the earlier ones are `gone`.

    A row whose label alone has changed is also `corrected`, and is not gone.
    """

    changed: Mask
    corrected: Mask
    gone: Mask

    @classmethod
    def between(cls, then: KnownRows, now: KnownRows) -> "Changes":
        if then.labelled is None or now.labelled is None:
            changed = ~is_among(now.features, then.features)
            return cls(changed, np.zeros_like(changed), ~is_among(then.features, now.features))
        changed, gone = surplus(now.labelled, then.labelled), surplus(then.labelled, now.labelled)
        ours, theirs = now.features[changed], then.features[gone]
        corrected = changed.copy()
        corrected[changed], gone[gone.copy()] = ~surplus(ours, theirs), surplus(theirs, ours)
        return cls(changed, corrected, gone)

    @property
    def new(self) -> Mask:
        return self.changed & ~self.corrected

    @property
    def only_moves_on(self) -> bool:
        """Whether rows were only added at the end, and perhaps dropped at the start."""
        count = int(self.changed.sum())
        are_last = self.changed[len(self.changed) - count :].sum() >= 0.9 * count
        slides = self.lost_only_oldest and not self.gone.all()
        return bool(are_last and slides and not self.corrected.any())

    @property
    def lost_only_oldest(self) -> bool:
        """Whether the gone rows are the first ones, as when a window slides."""
        count = int(self.gone.sum())
        return bool(self.gone[: round(1.1 * count)].sum() >= 0.95 * count)


def is_among(hashes: Hashes, others: Hashes) -> Mask:
    return np.asarray(pd.Series(hashes).isin(others))


def surplus(hashes: Hashes, others: Hashes) -> Mask:
    """The hashes that `others` lack. Of one that they have fewer times, its last copies."""
    codes, distinct = pd.factorize(np.concatenate([hashes, others]))
    ours = codes[: len(hashes)]
    allowed = np.bincount(codes[len(hashes) :], minlength=len(distinct))[ours]
    found = allowed == 0
    contested = ~found & (np.bincount(ours)[ours] > allowed)
    copies = pd.Series(ours[contested]).groupby(ours[contested]).cumcount()
    found[contested] = copies >= allowed[contested]
    return np.asarray(found)


def count_changed(now: Hashes, then: Hashes) -> int:
    """Rows added or rows removed, whichever is more. A changed row is one of each."""
    added = int(surplus(now, then).sum())
    return max(added, added + len(then) - len(now))
