"""What a batch of a model's inputs is worth: the objective, the penalty and the constraints."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.space import Floats
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.outcome import Code, LinearBound, OutcomeSpec
from prefect_hpo.training.outcome.features import Features, Strangeness

ROWS_PER_BATCH = 2000
# Steep enough that a model's extrapolation does not pay for the step beyond the usual distance.
PENALTY_IN_SPREADS = 20.0


class Landscape:
    """Scores a model's inputs. Making one tries it and the user's functions on the real rows."""

    def __init__(
        self, settings: OutcomeSpec, predictor: Predictor, features: Features, local: LocalCode
    ) -> None:
        self.features, self.goal, self._predictor = features, settings.goal, predictor
        self.strangeness = Strangeness(features)
        self._column = _class_column(predictor, settings.label)
        self._objective = settings.objective and _function(settings.objective, local)
        self._is_near_data = settings.penalty == "near_data"
        is_own = settings.penalty not in ("near_data", "none")
        self._penalty = _function(settings.penalty, local) if is_own else None
        self._constraints = [
            self._linear(each) if isinstance(each, LinearBound) else _function(each, local)
            for each in settings.constraints
        ]
        self.known = features.real.copy()
        for name, value in features.fixed.items():
            self.known[name] = value
        try:
            starts = range(0, len(self.known), ROWS_PER_BATCH)
            batches = [self.known[start : start + ROWS_PER_BATCH] for start in starts]
            with local.running():
                self.known_values = np.concatenate([self.values(batch) for batch in batches])
                finite = self.known_values[np.isfinite(self.known_values)]
                if not len(finite):
                    raise ValueError("the objective is never a finite number")
                self._spread = float(finite.std()) or 1.0
                self.known_violations = self.violations(self.known)
                self.penalties(batches[0])
        except Exception as error:
            raise InputError(
                f"The reference rows cannot be scored ({type(error).__name__}: {error}). "
                "objective(rows, predict), penalty(rows) and a constraint(rows) each take a "
                "DataFrame, and return one number for each of its rows."
            ) from None

    def _linear(self, bound: LinearBound) -> Callable[[pd.DataFrame], Floats]:
        names = [self.features.number(name, "sum") for name in bound.sum]
        if self.features.over in names:
            raise InputError(f"The curve runs over {self.features.over!r}. Take it out of `sum`.")
        weights = np.array(list(bound.sum.values()))
        low = -np.inf if bound.low is None else bound.low
        high = np.inf if bound.high is None else bound.high

        def excess(rows: pd.DataFrame) -> Floats:
            total = rows[names].to_numpy(float) @ weights
            return np.asarray(np.maximum(low - total, total - high))

        return excess

    def predict(self, rows: pd.DataFrame) -> Floats:
        """The regression's prediction, or the class's probability."""
        encoded = self._predictor.encode(rows)
        if self._column is None:
            return np.asarray(self._predictor.respond("predict", encoded))
        return np.asarray(self._predictor.respond("predict_proba", encoded)[:, self._column])

    def values(self, rows: pd.DataFrame) -> Floats:
        """The objective. A curve's area is divided by its width, so it keeps the model's units."""
        if callable(self._objective):
            return np.asarray(_per_row(self._objective(rows.copy(), self.predict), rows), float)
        if self.features.over is None:
            return self.predict(rows)
        grid = self.features.grid
        along = rows.iloc[np.repeat(np.arange(len(rows)), len(grid))].copy()
        along[self.features.over] = np.tile(grid, len(rows))
        heights = self.predict(along).reshape(len(rows), len(grid))
        return np.asarray((heights[:, 1:] + heights[:, :-1]).mean(axis=1) / 2)

    def shortfalls(self, values: Floats) -> Floats:
        """The values as losses, by the goal: lower is better."""
        if isinstance(self.goal, str):
            return -values if self.goal == "maximize" else values
        return np.abs(values - self.goal)

    def penalties(self, rows: pd.DataFrame) -> Floats:
        if self._penalty is not None:
            return np.asarray(_per_row(self._penalty(rows.copy()), rows), float)
        if not self._is_near_data:
            return np.zeros(len(rows))
        return PENALTY_IN_SPREADS * self._spread * np.maximum(self.strangeness(rows) - 1, 0)

    def violations(self, rows: pd.DataFrame) -> Floats:
        """How far each row breaks the constraints: 0 if it meets them all."""
        total = np.zeros(len(rows))
        for constraint in self._constraints:
            answer = _per_row(constraint(rows.copy()), rows)
            total += ~answer if answer.dtype == bool else np.maximum(answer.astype(float), 0)
        return total


def _function(code: Code, local: LocalCode) -> Callable[..., Any]:
    if isinstance(code, str) and not all(map(str.isidentifier, code.replace(":", ".").split("."))):
        raise InputError(
            f"{code!r} is not an import path, and formulas are not run. Give module:function or, "
            "for a constraint, a sum such as {sum: {water: 1, cement: -0.5}, high: 0}."
        )
    found: Callable[..., Any] = local.load(code) if isinstance(code, str) else code
    if not callable(found):
        raise InputError(f"{code!r} is not a function. Give module:function.")
    return found


def _per_row(answer: Any, rows: pd.DataFrame) -> Any:
    array = np.asarray(answer)
    if array.shape != (len(rows),):
        raise ValueError(f"a function gave the shape {array.shape} for {len(rows)} rows")
    return array


def _class_column(predictor: Predictor, label: str | bool | None) -> int | None:
    if predictor.labels is None:
        if label is not None:
            raise InputError("The model predicts a number, so it has no classes. Remove `label`.")
        return None
    labels = [str(each) for each in predictor.labels]
    if not predictor.offers("predict_proba"):
        raise InputError("The model gives no probabilities. Register one that does.")
    if label is None:
        raise InputError(f"Name the class whose probability is meant: --label {'|'.join(labels)}")
    for spelled in (labels, [each.lower().removesuffix(".0") for each in labels]):
        for wanted in (str(label), str(label).lower()):
            if wanted in spelled:
                return spelled.index(wanted)
    raise unknown("class", label, labels)
