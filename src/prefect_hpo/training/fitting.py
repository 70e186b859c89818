"""Encodes some rows and fits one configuration on them, from nothing or from an earlier fit."""

from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.encoding import Output
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.roles import fit_arguments, in_roles, is_routing
from prefect_hpo.data.sklearn_private import forget_optimizer
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.estimators import MONOTONE, final_step, library_of, parts_of
from prefect_hpo.study.models import Model
from prefect_hpo.training.encoding import plan_encoder
from prefect_hpo.training.resources import Growth
from prefect_hpo.training.watching import Watch, Watcher

CALIBRATION_FOLDS = 3
USUAL_BATCH = 200


@dataclass
class Fit:
    """A predictor with the parameters and the number of iterations that it has had."""

    predictor: Predictor
    params: dict[str, Any]
    iterations: int = 0


class TrainingRows:
    """Rows encoded for one model, which any number of its configurations can train on."""

    def __init__(self, dataset: Dataset, model: Model, rows: Rows) -> None:
        self.model, self._dataset, self._rows = model, dataset, rows
        target, given = dataset.target, dataset.given.iloc[rows]
        self.blank = blank = Predictor(dataset.schema, labels=target.labels)
        blank.config = {} if model.preset else sklearn.get_config()
        self.outputs: list[Output] = []
        if model.encoding == "raw":
            self.x = blank.encode(given)
        else:
            plan = plan_encoder(dataset, rows, model)
            blank.schema, self.outputs = plan.schema, plan.outputs
            blank.encoder, blank.takes_frame = list(map(tuple, plan.outputs)), model.keeps_places
            self.x = plan.for_training(blank.encode(given))
        self.weights = None if dataset.weights is None else dataset.weights[rows]
        self.y = target.values[rows]
        if target.labels is not None:
            blank.fitted_codes, positions = np.unique(self.y, return_inverse=True)
            # scikit-learn takes no fractions for classes, and XGBoost takes only 0, 1, 2, ...
            is_xgboost = "xgboost" in map(library_of, parts_of(model.estimator))
            blank.coded = is_xgboost or target.labels.dtype.kind == "f"
            self.y = positions if blank.coded else target.labels[self.y]
        elif model.preset and model.preset.scales_target:
            blank.target_scale = centre, spread = self.y.mean(), self.y.std() or 1.0
            self.y = (self.y - centre) / spread
        self._labels = self.y if model.preset else pd.Series(self.y, given.index, name=target.name)

    def unfitted(self, params: dict[str, Any]) -> Predictor:
        predictor = copy(self.blank)
        predictor.estimator = estimator = clone(self.model.estimator)
        if categories := [at for at, each in enumerate(self.outputs) if each.holds == "code"]:
            estimator.set_params(categorical_features=categories)
        if self.model.preset and self.model.preset.has_batches:
            estimator.set_params(batch_size=batch_size(len(self.y)))
        # Cloned, because a parameter may itself be an estimator that fitting would change.
        estimator.set_params(**clone(params, safe=False))
        if self.model.keeps_places and (more := len(self.outputs) - len(self.blank.schema)) > 0:
            _leave_unconstrained(estimator, more)
        return predictor

    def _in_roles(self, estimator: BaseEstimator) -> AbstractContextManager[None]:
        classes = np.arange(2) if self.blank.coded else None
        return in_roles(estimator, self._dataset, self._rows, classes)

    def _arguments(self, estimator: BaseEstimator) -> dict[str, Any]:
        return fit_arguments(estimator, self._dataset, self._rows)

    def fit(self, params: dict[str, Any]) -> Fit:
        predictor = self.unfitted(params)
        with self._in_roles(estimator := predictor.estimator):
            estimator.fit(self.x, self._labels, **self._arguments(estimator))
        return Fit(predictor, params)

    def train(
        self, params: dict[str, Any], growth: Growth | None, budget: int, earlier: Fit | None
    ) -> Fit:
        """Fit whole, or else up to `budget` iterations."""
        return self.fit(params) if growth is None else self.grow(params, growth, budget, earlier)

    def grow(self, params: dict[str, Any], growth: Growth, total: int, earlier: Fit | None) -> Fit:
        """Train up to `total` iterations. An `earlier` fit is continued in place."""
        fit = earlier or Fit(self.unfitted(params), params)
        whole, done = fit.predictor.estimator, fit.iterations
        if changed := {k: v for k, v in params.items() if repr(v) != repr(fit.params.get(k))}:
            whole.set_params(**changed)
            forget_optimizer(final_step(whole))
        with self._in_roles(whole):
            x = self.x
            if (head := _head(whole)) is not None:
                x = head.transform(x) if earlier else self._fit_head(head)
                whole.steps[:-1] = head.steps
            self._continue(final_step(whole), x, growth, done, total)
        return Fit(fit.predictor, params, total)

    def _fit_head(self, head: Pipeline) -> Any:
        # Without routing, weights are for the last step of the whole Pipeline alone.
        arguments = self._arguments(head) if is_routing() else {}
        return head.fit_transform(self.x, self._labels, **arguments)

    def _continue(self, estimator: Any, x: Any, growth: Growth, done: int, total: int) -> None:
        arguments = self._arguments(estimator)
        if growth.style == "epochs":
            if self.blank.labels is not None:
                arguments["classes"] = np.unique(self.y)
            for _ in range(total - done):
                estimator.partial_fit(x, self.y, **arguments)
            return
        if growth.style != "booster":
            estimator.set_params(warm_start=True)
        elif done and library_of(estimator) == "lightgbm":
            arguments["init_model"] = estimator.booster_
        elif done:
            arguments["xgb_model"] = estimator.get_booster()
        parameter = str(growth.parameter).rpartition("__")[2]
        estimator.set_params(**{parameter: total if growth.style == "total" else total - done})
        estimator.fit(x, self.y, **arguments)

    def watch(self, predictor: Predictor, watcher: Watcher, watch: Watch) -> None:
        """Fit under a watch. Its rows have yet to pass through a Pipeline's earlier steps."""
        whole, x = predictor.estimator, self.x
        with self._in_roles(whole):
            if (head := _head(whole)) is not None:
                x = self._fit_head(head)
                watch = replace(watch, rows=head.transform(watch.rows))
            watcher(final_step(whole), x, self.y, watch, **self._arguments(final_step(whole)))

    def add_probabilities(self, predictor: Predictor) -> None:
        """Calibrates a preset that has only decision values. Its `predict` stays as it was."""
        if predictor.labels is None or predictor.offers("predict_proba") or not self.model.preset:
            return
        _, codes, counts = np.unique(self.y, return_inverse=True, return_counts=True)
        folds = np.argsort(np.argsort(codes, kind="stable")) % CALIBRATION_FOLDS
        rare = counts[codes] < CALIBRATION_FOLDS
        cuts = [
            (np.flatnonzero((folds != fold) | rare), np.flatnonzero(folds == fold))
            for fold in range(CALIBRATION_FOLDS)
        ]
        calibrated = CalibratedClassifierCV(clone(predictor.estimator), cv=cuts, ensemble=False)
        with sklearn.config_context(enable_metadata_routing=False):
            predictor.calibrated = calibrated.fit(self.x, self.y, sample_weight=self.weights)


def _head(estimator: BaseEstimator) -> Pipeline | None:
    """A Pipeline's steps before its last, if it has any."""
    return estimator[:-1] if type(estimator) is Pipeline and len(estimator) > 1 else None


def batch_size(rows: int) -> int:
    """The usual size, or the next that leaves a last batch at least half full.

    A network's penalty is divided by each batch's rows. A last batch of five would undo what the
    folds found, in a final fit that has only a few rows more than they had.
    """
    return next(n for n in count(min(USUAL_BATCH, rows)) if not 0 < rows % n < n / 2)


def _leave_unconstrained(estimator: BaseEstimator, columns: int) -> None:
    """Extends a list of monotone constraints to the columns that follow the user's own."""
    for name, value in estimator.get_params().items():
        if name.endswith(MONOTONE) and isinstance(value, list | tuple | np.ndarray):
            estimator.set_params(**{name: (*value, *[0] * columns)})
        elif name.endswith(MONOTONE) and isinstance(value, str) and value[-1:].isdecimal():
            estimator.set_params(**{name: value + ",0" * columns})
