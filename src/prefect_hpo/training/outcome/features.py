"""A model's inputs: which are searched and within what, and how far apart two rows lie."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.space import Choice, Dimension, Floats, Params, Range, Space
from prefect_hpo.data.portable.columns import Schema, conform, find_column
from prefect_hpo.study.outcome import Bounds, Limits, OutcomeSpec

MOST_CATEGORIES = 50
NEIGHBOURS = 5
MOST_LANDMARKS = 2000
USUAL_SHARE = 0.9
LEAST_VARIANCE = 0.01


class Features:
    """A model's inputs, each searched in `space`, `fixed`, or the one that a curve runs `over`.

    `real` holds the reference rows as the model takes them. `notes` say what was assumed.
    """

    def __init__(self, settings: OutcomeSpec, schema: Schema, real: pd.DataFrame) -> None:
        self.schema, self.real = schema, real
        self.notes: list[str] = []
        self.fixed: dict[str, Any] = {}
        self.over, self.grid = None, np.empty(0)
        for name, value in settings.freeze.items():
            self.fixed[self.named(name)] = self._values(self.named(name), [value])[0]
        bounds = {self.named(name): allowed for name, allowed in settings.bounds.items()}
        whole = {self.number(name, "whole") for name in settings.whole}
        roles = [*self.fixed, *{*bounds, *whole}]
        if curve := settings.curve:
            over = self.number(curve.over, "curve")
            roles.append(over)
            self.over, self.grid = over, np.linspace(*self._ends(over, curve), curve.points)
        for name in {name for name in roles if roles.count(name) > 1}:
            raise InputError(f"{name!r} can be frozen, bounded or the curve's, but only one.")
        dimensions = {}
        for name in [each for each in schema if each not in self.fixed and each != self.over]:
            if dimension := self._dimension(name, bounds.get(name), name in whole):
                dimensions[name] = dimension
        self.space = Space(dimensions)
        if not self.space.free:
            raise InputError("No feature is left to vary. Freeze fewer, or give bounds.")

    def named(self, name: str) -> str:
        if (found := find_column(name, self.schema)) is None:
            raise unknown("feature", name, self.schema)
        return found

    def number(self, name: str, setting: str) -> str:
        found = self.named(name)
        if self.schema[found]["kind"] != "number":
            raise InputError(f"`{setting}` is for numbers, and {found!r} is not one. Remove it.")
        return found

    def _values(self, name: str, given: list[Any]) -> list[Any]:
        try:
            column = conform(pd.DataFrame({name: given}), {name: self.schema[name]})[name]
        except ValueError as error:
            raise InputError(f"{error} Correct it in freeze or bounds.") from None
        if self.schema[name]["kind"] == "text":
            known = self.real[name].dropna().unique().tolist()
            for value in column.dropna()[~column.dropna().isin(known)]:
                raise unknown(f"category of {name!r} in the reference table:", value, known)
        return list(column.tolist())

    def _ends(self, name: str, limits: Limits) -> tuple[float, float]:
        low = float(self.real[name].min()) if limits.low is None else limits.low
        high = float(self.real[name].max()) if limits.high is None else limits.high
        if not low < high:
            raise InputError(
                f"{name!r} would run from {low:g} to {high:g}, with the reference table's values "
                "for what is not given. Give both low and high."
            )
        return low, high

    def _dimension(
        self, name: str, allowed: Bounds | list[Any] | None, whole: bool
    ) -> Dimension | None:
        """The values to search, or `None` for a feature that turns out to be fixed."""
        seen, kind = self.real[name].dropna(), self.schema[name]["kind"]
        if kind == "date" and allowed is not None:
            raise InputError(f"Dates are not searched. Freeze {name!r} in place of its bounds.")
        if isinstance(allowed, list):
            values = list(dict.fromkeys(self._values(name, allowed)))
            if any(pd.isna(value) or (whole and value % 1) for value in values):
                raise InputError(f"The values of {name!r} hold a gap or a fraction. Remove it.")
            return Choice(values)
        if allowed is None and (kind == "date" or seen.nunique() < 2):
            self.fixed[name] = seen.max()
            if kind == "date":
                self.notes.append(f"{name!r} is a date, so it is frozen at its latest value.")
            return None
        if kind == "text" and allowed is None:
            counts = seen.value_counts()
            if len(counts) > MOST_CATEGORIES:
                self.notes.append(f"Only the {MOST_CATEGORIES} commonest of {name!r} are tried.")
            return Choice(counts.index[:MOST_CATEGORIES].tolist())
        if kind == "text":
            raise InputError(f"{name!r} holds categories. Bound it with a list of them.")
        return self._range(name, allowed or Bounds(), whole)

    def _range(self, name: str, bounds: Bounds, whole: bool) -> Range:
        low, high = self._ends(name, bounds)
        step = bounds.step
        looks_whole = bool((self.real[name].dropna() % 1 == 0).all()) and not (step or 0) % 1
        if not (whole or bounds.type == "int" or (bounds.type is None and looks_whole)):
            return Range(low, high, step=step)
        if (step or 0) % 1 or math.ceil(low) > high:
            raise InputError(
                f"{name!r} takes whole numbers, and its bounds or step do not. Change them, or "
                "set `type: float`."
            )
        return Range(math.ceil(low), math.floor(high), step=step, integer=True)

    def rows(self, inputs: Sequence[Params]) -> pd.DataFrame:
        """All of the model's columns. The curve's feature is at the curve's end."""
        columns: dict[str, Any] = {n: [each[n] for each in inputs] for n in self.space.dimensions}
        fixed = self.fixed if self.over is None else {**self.fixed, self.over: self.grid[-1]}
        columns |= {name: [value] * len(inputs) for name, value in fixed.items()}
        for name, entry in self.schema.items():
            if entry["kind"] == "number":
                columns[name] = np.array(columns[name], dtype=float)
        return pd.DataFrame({name: columns[name] for name in self.schema})

    def allowed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """For each searched feature, whether the row's value lies within its bounds."""
        return pd.DataFrame(
            {
                name: rows[name].isin(each.options)
                if isinstance(each, Choice)
                else rows[name].between(each.low, each.high)
                for name, each in self.space.dimensions.items()
            }
        )

    def spread_sample(self, rows: pd.DataFrame) -> list[Params]:
        """The rows' values within the bounds, of the features in which those vary."""
        inside = rows[list(self.space.dimensions)].where(self.allowed(rows))
        records = inside.loc[:, inside.nunique() > 1].to_dict("records")
        return [{k: v for k, v in record.items() if not pd.isna(v)} for record in records]


class Coordinates:
    """Numbers in units of their `spreads`, and then a column for each category.

    Two categories lie as far apart as two rows' numbers do on average. A gap counts as the mean.
    """

    def __init__(self, real: pd.DataFrame, spreads: Mapping[str, float]) -> None:
        self.numbers = list(spreads)
        self._means = real[self.numbers].mean().fillna(0).to_numpy(float)
        self._spreads = np.array(list(spreads.values()))
        self._categories = {
            name: real[name].value_counts().index[: MOST_CATEGORIES * 2].to_numpy(object)
            for name in real.select_dtypes(exclude="number")
        }

    def __call__(self, rows: pd.DataFrame) -> Floats:
        numbers = np.nan_to_num((rows[self.numbers].to_numpy(float) - self._means) / self._spreads)
        flags = [rows[n].to_numpy(object)[:, None] == each for n, each in self._categories.items()]
        return np.column_stack([numbers, *flags])


class Strangeness:
    """The mean distance to the nearest real rows, where 1 is what nine in ten of those stay within.

    The numbers are whitened first. A direction in which real rows hardly vary, such as the total
    of a recipe, then counts for much, though each feature alone may be ordinary.
    """

    def __init__(self, features: Features) -> None:
        kinds = {name: entry["kind"] for name, entry in features.schema.items()}
        real = features.real[[n for n in kinds if kinds[n] != "date" and n != features.over]]
        spreads = real.select_dtypes("number").std(ddof=0)
        self._coordinates = Coordinates(real, spreads[spreads > 0].to_dict())
        points = self._coordinates(real)
        width = len(self._coordinates.numbers)
        numbers = points[:, :width]
        variances, axes = np.linalg.eigh(numbers.T @ numbers / len(numbers))
        self._whitening = axes / np.sqrt(np.maximum(variances, LEAST_VARIANCE))
        self._real = real
        distinct = real.drop_duplicates()
        landmarks = distinct.sample(min(len(distinct), MOST_LANDMARKS), random_state=0)
        self._landmarks = self._place(landmarks)
        self._neighbours = min(NEIGHBOURS, max(len(self._landmarks) - 1, 1))
        between = cdist(self._landmarks, self._landmarks)
        np.fill_diagonal(between, between.max())
        self._usual = float(np.quantile(self._mean_of_nearest(between), USUAL_SHARE)) or 1.0

    def _place(self, rows: pd.DataFrame) -> Floats:
        points, width = self._coordinates(rows), len(self._whitening)
        return np.column_stack([points[:, :width] @ self._whitening, points[:, width:]])

    def _mean_of_nearest(self, distances: Floats) -> Floats:
        nearest = np.partition(distances, self._neighbours - 1)[:, : self._neighbours]
        return np.asarray(nearest.mean(axis=1))

    def __call__(self, rows: pd.DataFrame) -> Floats:
        return self._mean_of_nearest(cdist(self._place(rows), self._landmarks)) / self._usual

    def nearest(self, rows: pd.DataFrame) -> list[int]:
        """The position of each row's nearest real row."""
        return list(cdist(self._place(rows), self._place(self._real)).argmin(axis=1).tolist())


class Separation:
    """The root mean square of two rows' differences in the searched features, in spreads."""

    def __init__(self, features: Features) -> None:
        real = features.real[features.space.free]
        spreads = {}
        for name in real.select_dtypes("number"):
            each = features.space.dimensions[name]
            ends = [each.low, each.high] if isinstance(each, Range) else each.options
            # Within narrow bounds, no two rows could be a standard deviation of the data apart.
            allowed = (max(ends) - min(ends)) / math.sqrt(12)
            spreads[name] = min(np.nan_to_num(real[name].std()) or allowed, allowed)
        self._coordinates, self._width = Coordinates(real, spreads), real.shape[1]

    def __call__(self, rows: pd.DataFrame, others: pd.DataFrame) -> Floats:
        """Each row's distance to the nearest of the others."""
        distances = cdist(self._coordinates(rows), self._coordinates(others))
        return np.asarray(distances.min(axis=1, initial=np.inf) / math.sqrt(self._width))
