"""Turns features into the columns that an estimator takes, as training has planned them.

An encoder is a list of `Output`s, kept as plain tuples.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from .columns import Schema, read_features, select
from .restoring import restored, with_type
from .signals import read_signals
from .text import Texts

DATE_PARTS = ("days", "hour", "month", "day", "day_of_week")
_THURSDAY = 3


class Output(NamedTuple):
    """One of an estimator's columns, from the input `source` or from a `part` of that date or text.

    It holds a `number` with its gaps set to `value`, a flag for a `gap`, a category's `code`, a
    flag for the category whose code is `value`, the `constant` 0, or the user's `own` column.
    """

    name: str
    source: str
    holds: Literal["number", "gap", "code", "category", "constant", "own"]
    part: str | None = None
    value: float = np.nan
    centre: float = 0.0
    spread: float = 1.0


def date_parts(times: Any) -> dict[str, Any]:
    one_day = np.timedelta64(1, "D")
    days, months = (times - np.datetime64(0, "us")) / one_day, times.astype("datetime64[M]")
    month = (months - times.astype("datetime64[Y]")) / np.timedelta64(1, "M") + 1
    day = (times.astype("datetime64[D]") - months) / one_day + 1
    weekday = (np.floor(days) + _THURSDAY) % 7
    return dict(zip(DATE_PARTS, (days, days % 1 * 24, month, day, weekday), strict=True))


def _category_codes(texts: Texts, entry: dict[str, Any]) -> Any:
    """Each row's code. Rare categories and new ones share the code for any `other`."""
    codes, other = entry["codes"], entry["other"]
    return np.array([codes.get(each, other) for each in texts.values], float)[texts.codes]


def encode(
    rows: pd.DataFrame, schema: Schema, outputs: Sequence[tuple[Any, ...]], as_frame: bool
) -> Any:
    """A matrix of floats, or a frame in which the user's own columns keep their types."""
    features = read_features(rows, schema)
    for name, entry in schema.items():
        if "codes" in entry:
            texts = features[name]
            features[name] = {None: _category_codes(texts, entry), **read_signals(texts, entry)}
        elif entry["kind"] == "date":
            features[name] = date_parts(features[name])
        else:
            features[name] = {None: features[name]}
    matrix = np.zeros((len(outputs), len(rows)))
    for column, (_, source, holds, part, value, centre, spread) in zip(
        matrix, outputs, strict=True
    ):
        values = features[source][part]
        if holds in ("number", "code"):
            column[:] = values if value != value else np.where(np.isnan(values), value, values)
        elif holds == "gap":
            column[:] = np.isnan(values)
        elif holds == "category":
            column[:] = values == value
        if centre or spread != 1:
            column[:] = (column - centre) / spread
    if not as_frame:
        return np.ascontiguousarray(matrix.T)
    frame = pd.DataFrame(matrix.T, rows.index, [each[0] for each in outputs], copy=False)
    return _with_own_types(frame, select(rows, schema), schema, outputs)


def _with_own_types(
    frame: pd.DataFrame, rows: pd.DataFrame, schema: Schema, outputs: Sequence[tuple[Any, ...]]
) -> pd.DataFrame:
    own = {}
    for name, source, holds, part, *_ in outputs:
        entry = schema[source]
        if holds == "own":
            own[name] = restored(rows[source], entry)
        elif holds == "number" and not part and _is_narrow(entry["type"]):
            own[name] = with_type(frame[name], entry)
    if not own:
        return frame
    return pd.DataFrame({name: own.get(name, column) for name, column in frame.items()}, copy=False)


def _is_narrow(dtype: Any) -> bool:
    """Whether a type is one that any estimator takes, other than that of the matrix."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iufb" and dtype != np.float64
