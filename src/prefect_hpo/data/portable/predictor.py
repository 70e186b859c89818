"""A fitted model with all that surrounds its estimator: encoding, labels and target scale.

A predictor is stored as the plain dict of its attributes.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context

from .columns import Schema, as_frame, conform
from .encoding import encode
from .restoring import restore


@dataclass(eq=False, repr=False)
class Predictor:
    """Answers for raw rows. Without an `encoder`, its estimator gets the user's own columns.

    `labels` holds every class of the study, sorted; `fitted_codes` indexes those that training
    saw. A `coded` estimator was trained on positions in `fitted_codes`, not on labels.
    `calibrated` gives probabilities for an estimator that has none. `config` is scikit-learn's,
    as it was in training.
    """

    schema: Schema
    encoder: list[tuple[Any, ...]] | None = None
    estimator: Any = None
    labels: Any = None
    fitted_codes: Any = None
    coded: bool = False
    target_scale: tuple[float, float] = (0.0, 1.0)
    calibrated: Any = None
    takes_frame: bool = False
    config: dict[str, Any] = field(default_factory=dict)

    def conform(self, rows: pd.DataFrame) -> pd.DataFrame:
        """What the rows mean to the model, as plain features."""
        return conform(rows, self.schema)

    def encode(self, rows: pd.DataFrame) -> Any:
        """What the estimator takes."""
        if self.encoder is None:
            return restore(rows, self.schema)
        return encode(rows, self.schema, self.encoder, self.takes_frame)

    def answer(self, method: str, rows: Any) -> Any:
        """`respond` for rows in any form that callers send."""
        return self.respond(method, self.encode(as_frame(rows, list(self.schema))))

    def _source(self, method: str) -> Any:
        calibrated = method == "predict_proba" and self.calibrated is not None
        return self.calibrated if calibrated else self.estimator

    def offers(self, method: str) -> bool:
        return hasattr(self._source(method), method)

    def respond(self, method: str, encoded: Any) -> Any:
        """The output of `predict`, `predict_proba` or `decision_function` in the user's terms."""
        with config_context(**self.config):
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
