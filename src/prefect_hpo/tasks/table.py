"""A study's table, checked and ready: roles, models, metric, holdout and folds."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from prefect_hpo.data.baselines import dummy_predictions
from prefect_hpo.data.dataset import Dataset, build_dataset, labelled_rows
from prefect_hpo.data.identity import hash_rows, identities, identity_columns
from prefect_hpo.data.scoring import Metric, metric_classifies, resolve_metric
from prefect_hpo.data.splits import Folds, Rows, split_rows
from prefect_hpo.registry.packaging import Lineage, ModelRecord
from prefect_hpo.study.dimensions import Choice
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.models import ModelChoice, build_models, model_specs, takes_raw_columns
from prefect_hpo.study.schema import Study


class PreparedTable:
    """Raises an `InputError` for whatever would fail later. `notes` say what was assumed.

    `earlier_identity` gives the identity columns of the study's last search. It is called late,
    so that most bad input is refused before MLflow is reached.
    """

    def __init__(
        self,
        study: Study,
        table: pd.DataFrame,
        earlier_identity: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        self.study = study
        self.notes: list[str] = []
        specs, metric = model_specs(study), resolve_metric(study.metric, study.folder)
        self.rows = labelled_rows(table, study.data, self.notes)
        self.dataset = dataset = build_dataset(
            self.rows,
            study.data,
            self.notes,
            classifies=_implied([spec.name for spec in specs], metric),
            keeps_id_like=any(takes_raw_columns(spec) for spec in specs),
        )
        self.models = build_models(
            specs,
            study,
            classifies=dataset.target.labels is not None,
            rows=_fewest_training_rows(study, dataset),
            width=len(dataset.schema),
        )
        self.metric = Metric(metric or _default_metric(dataset, self.models), dataset)
        self._check_models()
        self.identity_columns = identity_columns(
            self.rows, study.data, list(dataset.schema), earlier_identity()
        )
        self.identities = identities(self.rows, self.identity_columns)
        split = split_rows(dataset, self.identities, study)
        if study.holdout and not len(split.holdout):
            raise InputError(
                "Too few distinct rows or groups for a holdout. Add some, or raise it."
            )
        self.folds = Folds(dataset, split, study.cv, study.seed)
        self.dummy_scores = [self._dummy_score(a, b, "a fold") for a, b in self.folds]
        if study.holdout:
            self._dummy_score(split.search, split.holdout, "the holdout")
        if self.metric.uses_positive and "brier" not in self.metric.name:
            positive = dataset.target.labels[dataset.target.positive].item()
            self.notes.append(f"{self.metric.name} is for the class {positive!r} (data.positive).")

    def _check_models(self) -> None:
        task = self.dataset.target.task
        for model in self.models.models.values():
            estimator = model.estimator
            if is_classifier(estimator) if task == "regression" else is_regressor(estimator):
                raise InputError(f"{model.name} cannot do a {task} task. Choose another model.")
            offers = any(hasattr(estimator, method) for method in self.metric.methods)
            # A preset is calibrated, and a searched parameter such as `loss` may add the method.
            searches_choices = any(isinstance(d, Choice) for d in model.space.dimensions.values())
            if not (offers or model.preset or searches_choices):
                raise InputError(
                    f"{self.metric.name} needs {' or '.join(self.metric.methods)}, which "
                    f"{model.name} lacks. Choose another metric."
                )
            while isinstance(estimator, Pipeline):
                estimator = estimator[-1]
            takes_weights = any(
                has_fit_parameter(estimator, name)
                for name in ("sample_weight", "fit_params", "params", "kwargs")
            )
            if self.dataset.weights is not None and not takes_weights:
                raise InputError(f"{model.name} takes no weights. Remove it, or data.weight.")

    def _dummy_score(self, train: Rows, scored: Rows, where: str) -> float:
        """Also the proof that the metric can be computed on these rows."""
        target = self.dataset.target
        if target.labels is not None and len(np.unique(target.values[train])) < 2:
            raise InputError(f"The rows before {where} hold only one class. {self._class_advice()}")
        try:
            score = dummy_predictions(self.metric, train, scored).score()
        except Exception as error:
            if not self.metric.named and isinstance(error, AttributeError):
                return 0.0  # The scorer reads something that only the real estimator has.
            cause = str(error).rstrip(".")
        else:
            if math.isfinite(score):
                return score
            cause = "its score is not a number"
        lacks_class = (
            target.labels is not None
            and not np.isin(np.arange(len(target.labels)), target.values[scored]).all()
        )
        advice = self._class_advice() if lacks_class else "Choose another metric."
        raise InputError(
            f"The metric {self.metric.name} fails on {where} of this {target.task} task: {cause}. "
            f"{advice}"
        )

    def _class_advice(self) -> str:
        target = self.dataset.target
        counts = np.bincount(target.values)
        return (
            f"The class {target.labels[counts.argmin()].item()!r} has {counts.min():,} rows, too "
            "few for every split. Add rows, lower cv, or use a metric such as accuracy."
        )

    @cached_property
    def row_hashes(self) -> Any:
        """A hash of all that the study reads of each row, so that any change to it shows."""
        data = self.dataset
        roles = [data.target.values, data.weights, data.groups, data.times]
        if data.target.labels is not None:
            roles[0] = data.target.labels[data.target.values]
        extra = pd.DataFrame({i: each for i, each in enumerate(roles) if each is not None})
        return hash_rows(data.features[sorted(data.schema)]) ^ hash_rows(extra)

    def lineage(self, trained: Rows) -> Lineage:
        data, spec = self.dataset, self.study.data
        record = ModelRecord(
            target=data.target.name,
            task=data.target.task,
            identity_columns=self.identity_columns,
            group=spec.group,
            time=spec.time,
            trained_until=None if data.times is None else data.times[trained].max(),
        )
        groups = self.identities[:0] if data.groups is None else data.groups[trained]
        return Lineage(record, np.unique(self.identities[trained]), np.unique(groups))


def _implied(models: list[Any], metric: Any) -> bool | None:
    """Whether the user's estimator, or else the metric, is for classes."""
    for model in models:
        if not isinstance(model, str) and (is_classifier(model) or is_regressor(model)):
            return bool(is_classifier(model))
    return metric_classifies(metric)


def _fewest_training_rows(study: Study, dataset: Dataset) -> int:
    """A safe guess, needed before the folds are cut."""
    folds = study.cv if isinstance(study.cv, int) else 5
    return max(len(dataset) // (4 if dataset.times is None else 3 * (folds + 1)), 1)


def _default_metric(dataset: Dataset, models: ModelChoice) -> str:
    def all_offer(*methods: str) -> bool:
        estimators = (model.estimator for model in models.models.values())
        return all(any(hasattr(each, method) for method in methods) for each in estimators)

    if dataset.target.task == "regression":
        return "neg_root_mean_squared_error"
    if dataset.target.task == "binary":
        return "roc_auc" if all_offer("predict_proba", "decision_function") else "accuracy"
    return "neg_log_loss" if all_offer("predict_proba") else "accuracy"
