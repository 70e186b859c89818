"""A table's profile: what its columns look like, and how far they vary from period to period.

It is stored with a model, so it holds no rows, and categories only as hashes.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from prefect_hpo.core.space import Floats
from prefect_hpo.data.checks.label_signs import SoundLabels, fences
from prefect_hpo.data.checks.probe import agreement
from prefect_hpo.data.checks.skill import column_skills
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Rows, thinned

MOST_ROWS = 12_000
MOST_WINDOW_ROWS = 256
WINDOWS = 24
MOST_CATEGORIES = 50
FAR_REACH = 8.0
MOST_TIED_ROWS = 4000
MOST_TIED_COLUMNS = 200


def as_numbers(column: pd.Series) -> Floats:
    """A conformed column as floats: dates as seconds, and text as hashes."""
    if column.dtype.kind == "M":
        return np.asarray((column - pd.Timestamp(0)).dt.total_seconds(), dtype=float)
    if column.dtype.kind == "f":
        return np.asarray(column)
    codes, texts = pd.factorize(column)
    return np.asarray(np.r_[[zlib.crc32(text.encode()) for text in texts.tolist()], np.nan][codes])


@dataclass(frozen=True)
class Looks:
    """Some values' `distance` from a profile, and the shares that are `gaps` or `stuck` on one."""

    distance: float
    gaps: float
    stuck: float


class ColumnProfile(BaseModel):
    """A column's distribution, as the `shares` of the bins at and between `edges`, and of gaps.

    `latest` has the shares in the newest rows, which a season may have moved on from.
    `variation` has the most unusual looks of any period, by its rows. `weight` is the column's
    share in predictions, and `skill` how well it predicts alone. `tie` is its rank correlation
    with `partner`, the column that goes with it most.
    """

    is_text: bool
    edges: list[float]
    shares: list[float] = []
    latest: list[float] = []
    middle: float | None = None
    limits: tuple[float, float] | None = None
    variation: dict[int, Looks] = {}
    weight: float = 0.0
    skill: float | None = None
    partner: str | None = None
    tie: float = 0.0

    @classmethod
    def of(cls, column: pd.Series, sample: Rows, periods: dict[int, Any]) -> "ColumnProfile":
        """`sample` and `periods` are positions in the column."""
        values, is_text = as_numbers(column), column.dtype.kind not in "fM"
        filled = values[sample][~np.isnan(values[sample])]
        profile = cls(is_text=is_text, edges=[])
        if is_text:
            profile.edges = sorted(pd.Series(filled).value_counts().index[:MOST_CATEGORIES])
        elif len(filled):
            deciles = np.quantile(filled, np.arange(1, 10) / 10, method="lower")
            profile.edges, profile.middle = np.unique(deciles).tolist(), float(deciles[4])
            if filled.std():
                low, high = fences(values[~np.isnan(values)], FAR_REACH)
                # A rate that has stood nearly still may yet move by a part of itself.
                near = abs(profile.middle) / 2
                profile.limits = min(low, profile.middle - near), max(high, profile.middle + near)
        profile.shares = profile.shares_of(values[sample]).tolist()
        for size, windows in periods.items():
            each = profile._looks(values[windows])
            profile.variation[size] = Looks(*(float(part.max()) for part in each))
        profile.latest = profile.shares_of(values[sample[-max(len(sample) // 12, 1) :]]).tolist()
        return profile

    def _bins(self, values: Floats) -> Any:
        bins = np.searchsorted(self.edges, values) + np.searchsorted(self.edges, values, "right")
        return np.where(
            np.isnan(values), 2 * len(self.edges) + 1, bins * (bins % 2 | (not self.is_text))
        )

    def shares_of(self, values: Floats) -> Floats:
        """The share of each bin, along the last axis."""
        bins, width = np.atleast_2d(self._bins(values)), 2 * len(self.edges) + 2
        places = (bins + width * np.arange(len(bins))[:, None]).ravel()
        counts = np.bincount(places, minlength=width * len(bins))
        return np.asarray(counts.reshape(*values.shape[:-1], width) / values.shape[-1])

    def _looks(self, windows: Floats) -> tuple[Floats, Floats, Floats]:
        shares = self.shares_of(windows)
        ordered, places = np.sort(windows, axis=1), np.arange(windows.shape[1])
        run_starts = places * (np.diff(ordered, axis=1, prepend=np.nan) != 0)
        stuck = (places - np.maximum.accumulate(run_starts, axis=1)).max(axis=1) + 1
        return np.abs(shares - self.shares).sum(axis=1) / 2, shares[:, -1], stuck / windows.shape[1]

    def looks_of(self, values: Floats, *, are_later: bool) -> Looks:
        """Values that `are_later` need only be near the latest ones."""
        distance, gaps, stuck = (float(part[0]) for part in self._looks(values[None]))
        if are_later:
            distance = min(distance, float(np.abs(self.shares_of(values) - self.latest).sum() / 2))
        return Looks(distance, gaps, stuck)

    def usual_at(self, rows: int) -> Looks:
        """The most unusual looks of periods that have no more than so many rows."""
        return self.variation[
            max((n for n in self.variation if n <= rows), default=min(self.variation))
        ]


class Profile(BaseModel):
    """The columns and the target, and how well the probe learns one from the others."""

    columns: dict[str, ColumnProfile]
    target: ColumnProfile
    agreement: float
    effective_share: float | None = None

    @classmethod
    def of(cls, dataset: Dataset, rows: Rows, labels: SoundLabels | None = None) -> "Profile":
        """The profile of `rows`, given in the order in which they arrived."""
        labels = labels or SoundLabels(dataset, thinned(rows, MOST_ROWS))
        sample, periods = thinned(np.arange(len(rows)), MOST_ROWS), _periods(len(rows))
        # Only the rows that are looked at are converted.
        used = np.unique(np.concatenate([sample, *(each.ravel() for each in periods.values())]))
        sample = np.searchsorted(used, sample)
        periods = {size: np.searchsorted(used, each) for size, each in periods.items()}
        features = dataset.features.iloc[rows[used]]
        columns = {str(n): ColumnProfile.of(c, sample, periods) for n, c in features.items()}
        skills, weights = column_skills(dataset, rows), labels.probe.weights()
        ties = rank_correlations(dataset.features.iloc[thinned(rows, MOST_TIED_ROWS)])
        for name, column in columns.items():
            column.skill, column.weight = skills.get(name), weights[name]
            if name in ties and len(others := ties[name].drop(name)):
                column.partner = str(others.abs().idxmax())
                column.tie = float(others[column.partner])
        return cls(
            columns=columns,
            target=ColumnProfile.of(label_column(dataset, rows[used]), sample, periods),
            agreement=agreement(labels.probe.guesses, labels.truth),
            effective_share=None
            if dataset.weights is None
            else effective_share(dataset.weights[rows]),
        )

    def weighted_at_least(self, weights: Mapping[str, float]) -> "Profile":
        columns = {
            name: each.model_copy(update={"weight": max(each.weight, weights.get(name, 0.0))})
            for name, each in self.columns.items()
        }
        return self.model_copy(update={"columns": columns})


def effective_share(weights: Floats) -> float:
    """Kish's effective sample size, as a share of the rows."""
    return float(weights.mean() ** 2 / np.mean(weights**2))


def label_column(dataset: Dataset, rows: Rows) -> pd.Series:
    target = dataset.target
    if target.labels is None:
        return pd.Series(target.values[rows], dtype=float)
    return pd.Series(target.labels.astype(str)[target.values[rows]], dtype="str")


def rank_correlations(features: pd.DataFrame) -> pd.DataFrame:
    names = list(features)[:MOST_TIED_COLUMNS]
    ranks = pd.DataFrame({name: as_numbers(features[name]) for name in names}).rank(pct=True)
    centred = ranks.fillna(0.5) - ranks.fillna(0.5).mean()
    scaled = centred / (np.sqrt((centred**2).sum()) + 1e-12)
    return scaled.T @ scaled


def _periods(count: int) -> dict[int, Any]:
    """The positions in evenly spaced windows, as a matrix for each of several sizes."""
    periods = {}
    for size in (32 * 4 ** np.arange(12)).tolist():
        size = max(min(size, count // 4), 1)
        starts = np.linspace(
            0, count - size, min(WINDOWS * (1 + 3 * (size <= 32)), 2 * count // size)
        )
        periods[size] = starts.astype(int)[:, None] + thinned(np.arange(size), MOST_WINDOW_ROWS)
    return periods
