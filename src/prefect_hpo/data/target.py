"""The target column: which task it sets, and its values as labels or numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.columns import as_text, conform, describe
from prefect_hpo.study.schema import DataSpec, Task

MOST_NUMBERED_CLASSES = 20
LEAST_RATING_LEVELS = 5
RARE_END_SHARE = 0.1


@dataclass(frozen=True)
class Target:
    """`values` are numbers, or for classes, positions in the sorted `labels`."""

    name: str
    task: Task
    values: Any
    labels: Any = None
    positive: int = 1


def read_target(column: pd.Series, spec: DataSpec, classifies: bool | None) -> Target:
    """`classifies` is what the model or the metric implies, if either does."""
    name = str(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
        classifies = True if classifies is None else classifies
    entry = describe(column)
    if entry["kind"] == "date":
        raise InputError(f"The target {name!r} holds dates. Predict a number or a class.")
    if column.nunique() < 2:
        raise InputError(
            f"The target {name!r} has only one class or value, {column.tolist()[0]!r}, so there "
            "is nothing to learn. Check the column and any filter on the rows."
        )
    if spec.task is not None:
        classifies = spec.task != "regression"
    if classifies is None:
        classifies = entry["kind"] == "text" or _looks_like_classes(column.to_numpy(float))
    if classifies:
        return _classes(column, entry, spec)
    if spec.positive is not None:
        raise InputError("data.positive names a class, but this is a regression. Remove it.")
    try:
        numbers = conform(column.to_frame(), {name: {"kind": "number"}})[name].to_numpy()
    except ValueError as error:
        raise InputError(f"{error} A regression, by its model or metric, needs numbers.") from None
    if np.isnan(numbers).any():
        raise InputError(f"The target {name!r} holds an infinite value. Remove that row.")
    return Target(name, "regression", numbers)


def _looks_like_classes(numbers: Any) -> bool:
    levels, counts = np.unique(numbers, return_counts=True)
    if len(levels) == 2:
        return True
    if len(levels) > min(MOST_NUMBERED_CLASSES, len(numbers) / 2) or (levels % 1).any():
        return False
    # Ratings and counts rise to one peak and thin out at both ends; class numbers do not.
    rises = np.diff(counts) > 0
    is_bell = rises[0] and not (~rises[:-1] & rises[1:]).any()
    thin_ends = max(counts[0], counts[-1]) < RARE_END_SHARE * counts.max()
    return not (len(levels) >= LEAST_RATING_LEVELS and is_bell and thin_ends)


def _classes(column: pd.Series, entry: dict[str, Any], spec: DataSpec) -> Target:
    if entry["kind"] == "text" or (column.astype(float) % 1 != 0).any():
        values = as_text(column).to_numpy(str)
    else:
        # One gap in the file makes floats of whole numbers; the labels are still 0 and 1.
        values = column.to_numpy(bool if entry["dtype"] == "bool" else np.int64)
    labels, codes = np.unique(values, return_inverse=True)
    name = str(column.name)
    if len(labels) > max(len(values) / 2, 2):
        raise InputError(
            f"The target {name!r} has {len(labels):,} classes in {len(values):,} rows, too few "
            "rows a class. If it should hold numbers, correct them and set data.task: regression."
        )
    task: Task = "binary" if len(labels) == 2 else "multiclass"
    if spec.task == "binary" != task:
        raise InputError(f"data.task is binary, but {name!r} has {len(labels)} classes.")
    if spec.positive is None:
        return Target(name, task, codes, labels)
    names = [str(each) for each in labels.tolist()]
    if task != "binary":
        raise InputError(f"data.positive is for two classes, and {name!r} has {len(labels)}.")
    if str(spec.positive) not in names:
        raise unknown("class in data.positive:", spec.positive, names)
    return Target(name, task, codes, labels, names.index(str(spec.positive)))
