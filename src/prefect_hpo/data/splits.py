"""Sets the holdout aside and cuts the other rows into folds. All results are row positions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.identity import Hashes, mix
from prefect_hpo.data.splitters import Cut as Cut
from prefect_hpo.data.splitters import Rows as Rows
from prefect_hpo.data.splitters import cuts_of, refuse_leaks
from prefect_hpo.study.schema import Study
from prefect_hpo.study.settings import to_seconds

MOST_TIME_HOLDOUT_ROWS = 10_000
COMMON_ROW_SHARE = 0.01
COMMON_ROW_COUNT = 10
LEAST_FOLD_ROWS = 2


@dataclass(frozen=True)
class Split:
    """The search rows and the holdout. Rows that must stay together share a hash in `units`."""

    search: Rows
    holdout: Rows
    units: Hashes
    gap: float = 0.0


def thinned(rows: Rows, most: int) -> Rows:
    """At most so many of the rows, in their order: one by chance from each equal stretch."""
    if len(rows) <= most:
        return rows
    # An even stride could fall in step with the hours of a day.
    ends = np.linspace(0, len(rows), most + 1).astype(int)
    return rows[np.random.default_rng(0).integers(ends[:-1], ends[1:])]


def split_rows(dataset: Dataset, known_as: Hashes, study: Study, given: Cut | None = None) -> Split:
    """The search rows and the holdout. An inner search is `given` both, by its outer fold."""
    units = _units(dataset, known_as)
    rows = np.arange(len(dataset))
    gap = dataset.gap
    if given is not None:
        return Split(*given, units, gap)
    if study.holdout == 0:
        return Split(rows, rows[:0], units, gap)
    if dataset.times is None:
        held = _held_by_hash(dataset, units, float(study.holdout))
        return Split(rows[~held], rows[held], units)
    if isinstance(study.holdout, str):
        if not dataset.dated:
            raise InputError("The time column holds numbers, so holdout must be a share, like 0.2.")
        start = np.nextafter(dataset.times.max() - to_seconds(study.holdout), np.inf)
    else:
        count = min(max(round(study.holdout * len(rows)), 1), MOST_TIME_HOLDOUT_ROWS)
        # Equal times stay together, so the cut goes to the nearest change of time.
        times, sizes = np.unique(dataset.times, return_counts=True)
        start = times[np.abs(np.cumsum(sizes[::-1])[::-1] - count).argmin()]
    holdout = rows[dataset.times >= start]
    return Split(_past(dataset, units, rows, holdout, gap), holdout, units, gap)


def _units(dataset: Dataset, identities: Hashes) -> Any:
    if dataset.groups is not None:
        return dataset.groups
    # Repeats of a row stay together, unless they are so common that one side would lack a whole
    # region of the data. Those are told apart by their count, in an order that labels fix.
    order = np.argsort(dataset.target.values, kind="stable")
    repeats = pd.Series(identities[order]).groupby(identities[order], sort=False)
    common = repeats.transform("size") >= max(COMMON_ROW_SHARE * len(order), COMMON_ROW_COUNT)
    units = identities.copy()
    counts = repeats.cumcount().to_numpy(np.uint64)
    units[order[common]] = mix(identities[order] + counts)[common]
    return units


def _held_by_hash(dataset: Dataset, units: Hashes, share: float) -> Any:
    distinct, inverse = np.unique(units, return_inverse=True)
    held = distinct / 2.0**64 < share
    rarities = _rarities(dataset, np.arange(len(dataset)))
    strata = _unit_classes(rarities, inverse)
    for stratum in np.unique(strata):
        with_class = held[np.unique(inverse[rarities == stratum])]
        if abs(with_class.mean() - share) > min(share, 1 - share) / 2:
            # Chance was unfair to a small class: hold out its share, lowest hashes first.
            members = strata == stratum
            count = int(members.sum())
            held[members] = np.arange(count) < min(round(share * count), count - 1)
    return held[inverse]


def _rarities(dataset: Dataset, rows: Rows) -> Any:
    """Each row's class, numbered from the rarest, or all zeros for a regression."""
    if dataset.target.labels is None:
        return np.zeros(len(rows), dtype=int)
    codes = dataset.target.values[rows]
    return np.argsort(np.argsort(np.bincount(codes), kind="stable"))[codes]


def _unit_classes(rarities: Any, inverse: Any) -> Any:
    """Each unit's rarest class."""
    return pd.Series(rarities).groupby(inverse).min().to_numpy()


def _past(dataset: Dataset, units: Hashes, rows: Rows, scored: Rows, gap: float) -> Rows:
    """Those of `rows` that a model scored on `scored` may train on."""
    if not len(scored):
        return scored
    earlier = rows[dataset.times[rows] < dataset.times[scored].min() - gap]
    return np.asarray(earlier[~np.isin(units[earlier], units[scored])])


class Folds:
    """The search rows' folds. An index past `count` is a fold of a reshuffled repeat.

    `cuts` are those that a splitter gave before, since it may never give the same again.
    """

    def __init__(
        self, dataset: Dataset, split: Split, cv: Any, seed: int, cuts: list[Cut] | None = None
    ) -> None:
        self.dataset, self.split, self.seed = dataset, split, seed
        self._repeats: dict[int, list[Cut]] = {}
        self.can_repeat = isinstance(cv, int)
        if not len(split.search):
            raise self._too_few(cv)
        if not self.can_repeat:
            self._repeats[0] = cuts or self._from_splitter(cv, split.search)
        self.count: int = cv if self.can_repeat else len(self._repeats[0])
        if len(np.unique(split.units[split.search])) < self.count and self.can_repeat:
            raise self._too_few(cv)
        for train, scored in self:
            if len(train) < LEAST_FOLD_ROWS or not len(scored):
                raise self._too_few(cv)

    def __iter__(self) -> Iterator[Cut]:
        return (self[index] for index in range(self.count))

    def __getitem__(self, index: int) -> Cut:
        repeat, fold = divmod(index, self.count)
        if repeat not in self._repeats:
            cut = self._shuffled if self.dataset.times is None else self._forward
            self._repeats = {0: self._repeats[0]} if repeat else {}
            self._repeats[repeat] = cut(self.split.search, repeat)
        return self._repeats[repeat][fold]

    def _too_few(self, cv: Any) -> InputError:
        what, remedy = "distinct rows", "Add rows, or lower cv or holdout."
        if self.dataset.groups is not None:
            what = "groups"
        if self.dataset.times is not None:
            what, remedy = "distinct times", "Lower cv, holdout or data.gap."
            if self.dataset.groups is not None:
                remedy += " If the same groups recur over time, remove data.group."
        return InputError(f"Too few {what} for a holdout and cv={cv}. {remedy}")

    def _from_splitter(self, splitter: Any, rows: Rows) -> list[Cut]:
        data, split = self.dataset, self.split
        cuts = cuts_of(splitter, data, rows)
        refuse_leaks(splitter, cuts, data, has_holdout=len(split.holdout) > 0)
        if data.times is None:
            return cuts
        return [
            (_past(data, split.units, train, scored, split.gap), scored) for train, scored in cuts
        ]

    def _shuffled(self, rows: Rows, repeat: int) -> list[Cut]:
        rng = np.random.default_rng([self.seed, repeat])
        if self.dataset.groups is not None:
            kind = GroupKFold if self.dataset.target.labels is None else StratifiedGroupKFold
            splitter = kind(self.count, shuffle=True, random_state=int(rng.integers(2**31)))
            try:
                cuts = splitter.split(
                    rows, self.dataset.target.values[rows], self.dataset.groups[rows]
                )
                return [(rows[train], rows[scored]) for train, scored in cuts]
            except ValueError as error:
                raise InputError(f"The rows cannot be cut into folds: {error}") from None
        distinct, inverse = np.unique(self.split.units[rows], return_inverse=True)
        strata = _unit_classes(_rarities(self.dataset, rows), inverse)
        dealt = np.empty(len(distinct), dtype=int)
        dealt[np.lexsort((rng.random(len(distinct)), strata))] = np.arange(len(distinct))
        folds = dealt[inverse] % self.count
        return [(rows[folds != fold], rows[folds == fold]) for fold in range(self.count)]

    def _forward(self, rows: Rows, repeat: int) -> list[Cut]:
        times = self.dataset.times[rows]
        shift = np.random.default_rng([self.seed, repeat]).uniform(-0.5, 0.5) if repeat else 0.0
        shares = (np.arange(1, self.count + 1) + shift) / (self.count + 1)
        starts = np.quantile(times, shares, method="higher")
        if len(np.unique([times.min(), *starts])) <= self.count:
            # Many rows share a timestamp, so the periods are cut by distinct times.
            starts = np.quantile(np.unique(times), shares, method="higher")
        periods = np.searchsorted(starts, times, side="right") - 1
        blocks = [rows[periods == fold] for fold in range(self.count)]
        return [(_past(self.dataset, self.split.units, rows, b, self.split.gap), b) for b in blocks]
