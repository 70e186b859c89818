"""How well each column predicts the target by itself, which gives leaks away."""

import numpy as np
import pandas as pd
from scipy import stats

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Rows, thinned

MOST_SKILL_ROWS = 2000
LEAST_ROWS = 40
LEAST_MINORITY_ROWS = 10


def column_skills(dataset: Dataset, rows: Rows) -> dict[str, float]:
    """How well each column predicts the target alone, from about 0 (chance) to 1.

    Rows are sorted by the column and each is predicted by its neighbour, as in Chatterjee's
    coefficient. That takes one sort, and sees categories, gaps and any shape of curve.
    """
    rows = np.random.default_rng(0).permutation(thinned(rows, 4 * MOST_SKILL_ROWS))
    # Repeated rows and rows of one group would predict each other through any column.
    units = (
        dataset.features.iloc[rows] if dataset.groups is None else pd.Series(dataset.groups[rows])
    )
    distinct = rows[~units.duplicated().to_numpy()]
    rows = distinct if len(distinct) >= LEAST_ROWS or dataset.groups is not None else rows
    rows = rows[:MOST_SKILL_ROWS]
    truth, classifies = dataset.target.values[rows], dataset.target.labels is not None
    counts = np.unique(truth, return_counts=True)[1]
    if len(rows) < LEAST_ROWS or len(rows) - counts.max() < LEAST_MINORITY_ROWS:
        return {}
    if classifies:
        by_chance = 1 - np.sum((counts / len(rows)) ** 2)
    else:
        truth = stats.rankdata(truth)
        by_chance = 2 * truth.var()

    def skill(column: pd.Series) -> float:
        keys = column.to_numpy() if column.dtype.kind in "fiuM" else pd.factorize(column)[0]
        steps = np.diff(truth[np.argsort(keys, kind="stable")])
        return float(1 - np.mean(steps != 0 if classifies else steps**2) / by_chance)

    return {str(name): skill(column) for name, column in dataset.features.iloc[rows].items()}


def monotone_skills(dataset: Dataset, rows: Rows) -> dict[str, float]:
    """As `column_skills`, for columns of numbers that rise or fall with the target."""
    rows = thinned(rows, MOST_SKILL_ROWS)
    truth, numbers = dataset.target.values[rows], dataset.features.iloc[rows].select_dtypes(float)
    if len(rows) < LEAST_ROWS or not np.ptp(truth):
        return {}
    varied = numbers.loc[:, numbers.nunique() > 1]
    return {str(n): float(r**2) for n, r in varied.corrwith(pd.Series(truth, varied.index)).items()}
