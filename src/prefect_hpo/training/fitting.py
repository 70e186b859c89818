"""Encodes some rows and fits one configuration on them, from nothing or from an earlier fit."""

from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.sklearn_private import forget_optimizer
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.models import Model
from prefect_hpo.study.presets import Encoding
from prefect_hpo.training.resources import Growth, final_step, library_of
from prefect_hpo.training.watching import Watch, Watcher

CALIBRATION_FOLDS = 3
USUAL_BATCH = 200
MOST_NATIVE_CATEGORIES = 250
MOST_ONE_HOT_CATEGORIES = 50


@dataclass
class Fit:
    """A predictor with the parameters and the number of iterations that it has had."""

    predictor: Predictor
    params: dict[str, Any]
    iterations: int = 0


class TrainingRows:
    """Rows encoded for one model, which any number of its configurations can train on."""

    def __init__(self, dataset: Dataset, model: Model, rows: Rows) -> None:
        self.model = model
        target = dataset.target
        self.blank = Predictor(dataset.schema, model.encoding == "raw", labels=target.labels)
        self.x = self.blank.inputs(dataset.features.iloc[rows])
        texts = [name for name, dtype in self.x.dtypes.items() if dtype.kind != "f"]
        self._categories = list(range(len(texts)))
        # Boosting libraries refuse many column names; a user's own class may rely on them.
        keeps_names = model.preset is None and not library_of(model.estimator)
        if model.encoding != "raw":
            self.blank.encoder = _encoder(model.encoding, self.x, texts, keeps_names)
            self.x = self.blank.encoder.fit_transform(self.x)
        self.weights = None if dataset.weights is None else dataset.weights[rows]
        self.y = target.values[rows]
        if target.labels is not None:
            self.blank.fitted_codes, positions = np.unique(self.y, return_inverse=True)
            self.blank.coded = library_of(final_step(model.estimator)) == "xgboost"
            self.y = positions if self.blank.coded else target.labels[self.y]
        elif model.preset and model.preset.scales_target:
            self.blank.target_scale = centre, spread = self.y.mean(), self.y.std() or 1.0
            self.y = (self.y - centre) / spread

    def unfitted(self, params: dict[str, Any]) -> Predictor:
        predictor = copy(self.blank)
        predictor.estimator = clone(self.model.estimator)
        if self.model.encoding == "native" and self._categories:
            predictor.estimator.set_params(categorical_features=self._categories)
        if self.model.preset and self.model.preset.has_batches:
            predictor.estimator.set_params(batch_size=batch_size(len(self.y)))
        # Cloned, because a parameter may itself be an estimator that fitting would change.
        predictor.estimator.set_params(**clone(params, safe=False))
        return predictor

    def _weighting(self, estimator: BaseEstimator) -> dict[str, Any]:
        if self.weights is None:
            return {}
        prefix = ""
        while isinstance(estimator, Pipeline):
            prefix, estimator = f"{prefix}{estimator.steps[-1][0]}__", estimator[-1]
        return {f"{prefix}sample_weight": self.weights}

    def fit(self, params: dict[str, Any]) -> Fit:
        predictor = self.unfitted(params)
        predictor.estimator.fit(self.x, self.y, **self._weighting(predictor.estimator))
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
        x = self.x
        if (head := _head(whole)) is not None:
            x = head.transform(x) if earlier else head.fit_transform(x, self.y)
            whole.steps[:-1] = head.steps
        estimator = final_step(whole)
        arguments = self._weighting(estimator)
        if growth.style == "epochs":
            if self.blank.labels is not None:
                arguments["classes"] = np.unique(self.y)
            for _ in range(total - done):
                estimator.partial_fit(x, self.y, **arguments)
            return Fit(fit.predictor, params, total)
        if growth.style != "booster":
            estimator.set_params(warm_start=True)
        elif done and library_of(estimator) == "lightgbm":
            arguments["init_model"] = estimator.booster_
        elif done:
            arguments["xgb_model"] = estimator.get_booster()
        parameter = str(growth.parameter).rpartition("__")[2]
        estimator.set_params(**{parameter: total if growth.style == "total" else total - done})
        estimator.fit(x, self.y, **arguments)
        return Fit(fit.predictor, params, total)

    def watch(self, predictor: Predictor, watcher: Watcher, watch: Watch) -> None:
        """Fit under a watch. Its rows have yet to pass through a Pipeline's earlier steps."""
        whole, x = predictor.estimator, self.x
        if (head := _head(whole)) is not None:
            x = head.fit_transform(x, self.y)
            watch = replace(watch, rows=head.transform(watch.rows))
        watcher(final_step(whole), x, self.y, watch, **self._weighting(final_step(whole)))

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


def _encoder(
    encoding: Encoding, inputs: pd.DataFrame, texts: list[str], keeps_names: bool
) -> ColumnTransformer:
    """The unfitted preprocessing in front of an estimator. It puts the categories first."""
    categories: Any = OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        max_categories=MOST_ONE_HOT_CATEGORIES,
        sparse_output=False,
    )
    if encoding == "native":
        categories = OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=np.nan,
            max_categories=MOST_NATIVE_CATEGORIES,
        )
    numbers: Any = "passthrough"
    if encoding in ("filled", "scaled"):
        numbers = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    if encoding == "scaled":
        numbers = make_pipeline(numbers, StandardScaler())
    # A column that is empty in these rows teaches nothing, and some estimators refuse it.
    filled = [name for name in inputs.columns if name not in texts and inputs[name].notna().any()]
    encoder = ColumnTransformer(
        [("categories", categories, texts), ("numbers", numbers, filled)],
        verbose_feature_names_out=False,
    )
    return encoder.set_output(transform="pandas" if keeps_names else "default")
