"""Proposals beside the real rows nearest to them, as plain data."""

from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.dimensions import Range
from prefect_hpo.core.space import Params
from prefect_hpo.training.outcome.landscape import Landscape


class RealRows:
    """Describes proposals and reference rows as plain data. The table's first row is row 1."""

    def __init__(self, landscape: Landscape, numbers: list[int], targets: pd.Series | None) -> None:
        self.landscape, self._numbers, self._targets = landscape, numbers, targets
        self._features = features = landscape.features
        self._whole = {n for n, entry in features.schema.items() if entry.get("dtype") == "int64"}
        self._whole |= {
            n for n, d in features.space.dimensions.items() if isinstance(d, Range) and d.integer
        }

    def beside(self, inputs: list[Params]) -> list[dict[str, Any]]:
        landscape, rows = self.landscape, self._features.rows(inputs)
        figures = {
            "value": landscape.values(rows),
            "penalty": landscape.penalties(rows),
            "strangeness": landscape.strangeness(rows),
        }
        searched = rows[[name for name in rows if name != self._features.over]]
        return [
            {
                "inputs": self._inputs(searched, place),
                **{name: float(column[place]) for name, column in figures.items()},
                "nearest": self._described(self._features.real, nearest),
            }
            for place, nearest in enumerate(landscape.strangeness.nearest(rows))
        ]

    def best(self) -> dict[str, Any] | None:
        landscape = self.landscape
        shortfalls = landscape.shortfalls(landscape.known_values)
        allowed = self._features.allowed(landscape.known).all(axis=1).to_numpy()
        fair = np.flatnonzero(allowed & (landscape.known_violations == 0) & np.isfinite(shortfalls))
        if not len(fair):
            return None
        return self._described(landscape.known, fair[shortfalls[fair].argmin()])

    def _described(self, rows: pd.DataFrame, place: int) -> dict[str, Any]:
        return {
            "row": self._numbers[place],
            "inputs": self._inputs(rows, place),
            "value": _plain(self.landscape.values(rows.iloc[[place]])[0]),
            "target": None if self._targets is None else _plain(self._targets.iloc[place]),
        }

    def _inputs(self, rows: pd.DataFrame, place: int) -> dict[str, Any]:
        values = {name: _plain(rows[name].iloc[place]) for name in rows}
        return {
            name: int(value)
            if name in self._whole and value is not None and not value % 1
            else value
            for name, value in values.items()
        }


def _plain(value: Any) -> Any:
    if pd.isna(value):
        return None
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else value
