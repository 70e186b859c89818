"""A fitted model with all that surrounds its estimator: encoding, labels and target scale.

This file is saved with every model and runs where prefect-hpo is not installed, so it imports
nothing from the package, and a predictor is stored as the plain dict of its attributes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_DATE_PARTS = ("month", "day", "day_of_week")


@dataclass(eq=False, repr=False)
class Predictor:
    """Answers for conformed rows.

    `labels` holds every class of the study, sorted; `fitted_codes` indexes those that training
    saw. A `coded` estimator was trained on positions in `fitted_codes`, not on labels.
    `calibrated` gives probabilities for an estimator that has none.
    """

    schema: dict[str, dict[str, Any]]
    raw: bool
    encoder: Any = None
    estimator: Any = None
    labels: Any = None
    fitted_codes: Any = None
    coded: bool = False
    target_scale: tuple[float, float] = (0.0, 1.0)
    calibrated: Any = None

    def inputs(self, features: pd.DataFrame) -> pd.DataFrame:
        """What the encoder takes: the original types if `raw`, else with dates as numbers."""
        columns = {}
        for name, entry in self.schema.items():
            column = features[name]
            if self.raw:
                columns[name] = _with_original_type(column, entry)
            elif entry["kind"] == "date":
                days = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
                columns[f"{name} (days)"], columns[f"{name} (hour)"] = days, days % 1 * 24
                for part in _DATE_PARTS:
                    columns[f"{name} ({part})"] = getattr(column.dt, part).astype("float64")
            else:
                columns[name] = column
        return pd.DataFrame(columns, copy=False)

    def encode(self, features: pd.DataFrame) -> Any:
        inputs = self.inputs(features)
        return inputs if self.encoder is None else self.encoder.transform(inputs)

    def _source(self, method: str) -> Any:
        calibrated = method == "predict_proba" and self.calibrated is not None
        return self.calibrated if calibrated else self.estimator

    def offers(self, method: str) -> bool:
        return hasattr(self._source(method), method)

    def respond(self, method: str, encoded: Any) -> Any:
        """The output of `predict`, `predict_proba` or `decision_function` in the user's terms."""
        return self.translate(method, getattr(self._source(method), method)(encoded))

    def translate(self, method: str, output: Any) -> Any:
        output = np.asarray(output)
        if self.labels is None:
            centre, spread = self.target_scale
            return output.ravel().astype("float64") * spread + centre
        if method == "predict":
            output = output.ravel()
            if self.coded:
                return self.labels[self.fitted_codes[output.astype(int)]]
            return output.astype(self.labels.dtype)
        if len(self.fitted_codes) == len(self.labels):
            return output
        if output.ndim == 1:
            output = np.column_stack([-output, output])
        unseen = 0.0 if method == "predict_proba" else output.min() - 1
        widened = np.full((len(output), len(self.labels)), unseen)
        widened[:, self.fitted_codes] = output[:, : len(self.fitted_codes)]
        return widened


def _with_original_type(column: pd.Series, entry: dict[str, Any]) -> pd.Series:
    if "categories" in entry:
        known = column.where(column.isin(entry["categories"]))
        return known.astype(pd.CategoricalDtype(entry["categories"]))
    if entry["kind"] == "date":
        return column
    if entry["kind"] == "number" and entry["dtype"] != "float64" and not (column % 1 == 0).all():
        return column
    return column.astype(entry["dtype"])
