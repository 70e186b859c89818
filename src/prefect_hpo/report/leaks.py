"""Finds columns that predict the target almost perfectly by themselves."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Split

SUSPICIOUS_FOR_CLASSES = 0.96
SUSPICIOUS_FOR_NUMBERS = 0.97
MOST_ROWS = 2000
LEAST_ROWS = 40
LEAST_MINORITY_ROWS = 10
MOST_NAMED = 5


def lone_skills(dataset: Dataset, split: Split) -> dict[str, float]:
    """How well each column predicts the target alone, from about 0 (chance) to 1.

    Rows are sorted by the column and each is predicted by its neighbour, as in Chatterjee's
    coefficient. That takes one sort, and sees categories, gaps and any shape of curve.
    """
    rows = np.random.default_rng(0).permutation(split.search)
    # Repeated rows and rows of one group would predict each other through any column.
    distinct = rows[~pd.Series(split.units[rows]).duplicated().to_numpy()]
    rows = (distinct if len(distinct) >= LEAST_ROWS or dataset.groups is not None else rows)[
        :MOST_ROWS
    ]
    truth, classifies = dataset.target.values[rows], dataset.target.labels is not None
    counts = np.unique(truth, return_counts=True)[1]
    if len(rows) < LEAST_ROWS or len(rows) - counts.max() < LEAST_MINORITY_ROWS:
        return {}
    if classifies:
        by_chance = 1 - np.sum((counts / len(rows)) ** 2)
    else:
        truth = rankdata(truth)
        by_chance = 2 * truth.var()

    def skill(column: pd.Series) -> float:
        keys: Any = column.to_numpy() if column.dtype.kind in "fiuM" else pd.factorize(column)[0]
        steps = np.diff(truth[np.argsort(keys, kind="stable")])
        return float(1 - np.mean(steps != 0 if classifies else steps**2) / by_chance)

    return {str(name): skill(column) for name, column in dataset.features.iloc[rows].items()}


def leak_cautions(dataset: Dataset, split: Split) -> list[str]:
    is_regression = dataset.target.labels is None
    bar = SUSPICIOUS_FOR_NUMBERS if is_regression else SUSPICIOUS_FOR_CLASSES
    skills = lone_skills(dataset, split)
    found = sorted((name for name in skills if skills[name] >= bar), key=lambda n: -skills[n])
    if not found:
        return []
    names = ", ".join(map(repr, found[:MOST_NAMED]))
    more = f" and {len(found) - MOST_NAMED} more" if len(found) > MOST_NAMED else ""
    subject = f"The column {names}" if len(found) == 1 else f"Each of the columns {names}{more}"
    return [
        f"{subject} predicts {dataset.target.name!r} almost perfectly by itself. If it is not "
        "known when a prediction is made, the scores are too good: add it to `data.drop`."
    ]
