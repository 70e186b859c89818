"""Training rows as arrays, cut again into the inner splits that hyperparameters are learned on."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.data.splits import Folds, Rows
from prefect_hpo.study.descent import DescentSettings
from prefect_hpo.training.fitting import TrainingRows

Values = dict[str, Any]


def inner_folds(folds: Folds, rows: Rows, settings: DescentSettings) -> Folds:
    """Folds cut like the study's own, from at most `settings.rows`: the newest, or any."""
    times, rng = folds.dataset.times, np.random.default_rng(folds.seed)
    if len(rows) > settings.rows:
        ranks = rng.random(len(rows)) if times is None else times[rows]
        rows = rows[np.argsort(ranks, kind="stable")[-settings.rows :]]
    split = replace(folds.split, search=rows, holdout=rows[:0])
    return Folds(folds.dataset, split, settings.splits, folds.seed)


@dataclass(frozen=True)
class Sample:
    """The arrays that a `Learner` learns on.

    `y` holds class positions or standardised numbers; `classes` is 0 for the latter. `names` label
    the elements of a hyperparameter. `splits` holds positions of training and validation rows.
    Arrays are padded to `capacity` rows, so that all folds share one compiled program.
    """

    x: Floats
    y: Any
    weights: Floats
    classes: int
    names: list[str]
    splits: list[tuple[Rows, Rows]]
    capacity: int
    seed: int

    @classmethod
    def of(cls, training: TrainingRows, rows: Rows, inner: Folds, capacity: int) -> "Sample":
        y, classes = training.y, 0
        if training.blank.labels is not None:
            labels, y = np.unique(y, return_inverse=True)
            classes = len(labels)
        weights = np.ones(len(y)) if training.weights is None else training.weights
        positions = np.empty(len(inner.dataset), int)
        positions[rows] = np.arange(len(rows))
        splits = [(positions[train], positions[scored]) for train, scored in inner]
        names = [output.name for output in training.outputs]
        x, weights = np.asarray(training.x, float), weights / weights.mean()
        return cls(x, y, weights, classes, names, splits, max(capacity, len(y)), inner.seed)

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1


def padded(array: Any, rows: int) -> Any:
    return np.pad(array, [(0, rows - len(array)), *[(0, 0)] * (array.ndim - 1)])


class Learner(Protocol):
    """Learns hyperparameters on one sample. Its states are plain data, fit for a checkpoint."""

    def start(self, params: Values) -> Any: ...
    def advance(self, state: Any, params: Values, steps: int) -> Any: ...
    def estimator(self, state: Any) -> Any:
        """A model with the state's hyperparameters, trained on the whole sample."""

    def learned(self, state: Any) -> Values:
        """The state's hyperparameters by name."""
