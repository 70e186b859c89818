"""How far rows lie from the real ones, and from each other."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from prefect_hpo.core.space import Floats, Range
from prefect_hpo.training.outcome.features import MOST_CATEGORIES, Features

NEIGHBOURS = 5
MOST_LANDMARKS = 2000
USUAL_SHARE = 0.9
LEAST_VARIANCE = 0.01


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
        self._landmarks = self._place(
            distinct.sample(min(len(distinct), MOST_LANDMARKS), random_state=0)
        )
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
