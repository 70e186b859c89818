"""A study's table, checked and ready: roles, models, metric, holdout and folds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import TimeSeriesSplit

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.space import Choice
from prefect_hpo.data.dataset import (
    Dataset,
    Needs,
    Target,
    build_dataset,
    column_named,
    labelled_rows,
)
from prefect_hpo.data.dummy import dummy_predictions
from prefect_hpo.data.identity import Hashes, hash_rows, identities, identity_columns
from prefect_hpo.data.known_rows import KnownRows
from prefect_hpo.data.reading import typed_text
from prefect_hpo.data.roles import in_roles
from prefect_hpo.data.scoring import Metric, metric_classifies, resolve_metric
from prefect_hpo.data.splits import Cut, Folds, Rows, split_rows
from prefect_hpo.data.splitters import shuffled_holdout
from prefect_hpo.data.tables.conversion import Spellings
from prefect_hpo.study.estimators import offers, parts_of
from prefect_hpo.study.models import (
    ModelChoice,
    ModelSpec,
    build_models,
    counts_columns,
    model_specs,
    takes_raw_columns,
)
from prefect_hpo.study.schema import DataSpec, Study


@dataclass(frozen=True, eq=False)
class CheckedTable:
    """A table's labelled `rows`, their roles, and the models and the metric that suit them.

    `notes` say what was left out or assumed. `numbers` has each row's number in the `source`.
    """

    study: Study
    source: pd.DataFrame
    spellings: Spellings | None
    rows: pd.DataFrame
    dataset: Dataset
    models: ModelChoice
    metric: Metric
    notes: list[str]
    numbers: Rows
    hashed: dict[tuple[str, ...], Hashes]

    def hashes(self, columns: Sequence[str]) -> Hashes:
        """A hash of each row's values in these columns."""
        if (key := tuple(columns)) not in self.hashed:
            self.hashed[key] = identities(self.rows, columns)
        return self.hashed[key]

    def known_rows(self, columns: Sequence[str]) -> KnownRows:
        target = self.dataset.target
        labels = hash_rows(pd.DataFrame(target.values if target.labels is None else target.labels))
        labels = labels if target.labels is None else labels[target.values]
        return KnownRows.of(columns, self.hashes(columns), labels)

    def without_rows(self, rows: Rows) -> "CheckedTable":
        return check_table(self.study, self.source, self.spellings, self.numbers[rows] - 1)

    def on(self, dataset: Dataset) -> Self:
        """The table with another choice of features."""
        return replace(self, dataset=dataset, metric=self.metric.on(dataset))


@dataclass(frozen=True, eq=False)
class PreparedTable(CheckedTable):
    """A checked table with its rows' identities, its holdout, its folds and a dummy's scores."""

    identity_columns: list[str]
    identities: Hashes
    folds: Folds
    dummy_scores: list[float]

    @cached_property
    def row_hashes(self) -> Hashes:
        """A hash of all that the study reads of each row, so that any change to it shows."""
        data = self.dataset
        roles = [data.target.values, data.weights, data.groups, data.times]
        if data.target.labels is not None:
            roles[0] = data.target.labels[data.target.values]
        extra = pd.DataFrame({i: each for i, each in enumerate(roles) if each is not None})
        return hash_rows(data.features[sorted(data.schema)]) ^ hash_rows(extra)


def check_table(
    study: Study, source: pd.DataFrame, spellings: Spellings | None = None, left_out: Any = ()
) -> CheckedTable:
    """The table in the study's terms, or an `InputError` for whatever would fail later.

    `spellings` say how the source wrote its columns. `left_out` holds positions in it.
    """
    notes: list[str] = []
    specs, scorer = model_specs(study), resolve_metric(study.metric, study.code)
    are_raw, implied = [takes_raw_columns(spec) for spec in specs], _implied(specs, scorer)
    source = _with_typed_target(source.reset_index(drop=True), study.data, implied)
    rows = labelled_rows(source.drop(index=list(left_out)), study.data, notes)
    own_code = [scorer, study.cv, study.nested, *(spec.name for spec in specs)]
    needs = Needs(
        implied,
        encodes=not all(are_raw),
        every_column=any(are_raw) or any(counts_columns(spec, study) for spec in specs),
        own_columns=any(are_raw)
        or not all(isinstance(each, str | int | None) for each in own_code),
    )
    dataset = build_dataset(source, rows, study.data, notes, spellings or {}, needs)
    numbers, rows = rows.index.to_numpy() + 1, rows.reset_index(drop=True)
    target = dataset.target
    models = build_models(
        specs,
        study,
        classifies=target.labels is not None,
        rows=_fewest_training_rows(study, dataset),
        width=len(dataset.schema),
    )
    metric = Metric(scorer or _default_metric(dataset, models), dataset)
    _check_models(models, metric)
    if metric.uses_positive and "brier" not in metric.name:
        positive = target.labels[target.positive].item()
        notes.append(f"{metric.name} is for the class {positive!r} (data.positive).")
    notes += [note for model in models.models.values() for note in model.notes]
    return CheckedTable(study, source, spellings, rows, dataset, models, metric, notes, numbers, {})


def _with_typed_target(
    table: pd.DataFrame, spec: DataSpec, classifies: bool | None
) -> pd.DataFrame:
    """The table with numbers for a target that a few blanks have turned into text."""
    if classifies or spec.task not in (None, "regression"):
        return table
    name = column_named(spec.target, table, "the target")
    typed = typed_text(table, spec.read, [name])[0]
    return table.assign(**typed) if typed and typed[name].dtype.kind != "M" else table


def split_table(
    table: CheckedTable,
    earlier_identity: Sequence[str] = (),
    outer_fold: Cut | None = None,
    cuts: list[Cut] | None = None,
) -> PreparedTable:
    """The table with its holdout and folds, or an `InputError` if it is too small for them.

    `earlier_identity` holds the identity columns of the study's last search.
    """
    study, dataset = table.study, table.dataset
    columns = identity_columns(table.rows, study.data, list(dataset.schema), earlier_identity)
    known_as = table.hashes(columns)
    split = split_rows(dataset, known_as, study, outer_fold)
    if study.holdout and not len(split.holdout):
        raise InputError("Too few distinct rows or groups for a holdout. Add some, or raise it.")
    folds = Folds(dataset, split, study.cv, study.seed, cuts)
    for model in table.models.models.values():
        inner = (getattr(part, "cv", None) for part in parts_of(model.estimator))
        if study.holdout and dataset.times is None:
            for splitter in (each for each in inner if isinstance(each, TimeSeriesSplit)):
                raise shuffled_holdout(splitter)
        with in_roles(clone(model.estimator), dataset, folds[0][0]):
            pass  # It refuses what cannot reach the estimator.
    dummies = [_dummy_score(table.metric, train, scored, "a fold") for train, scored in folds]
    if study.holdout:
        _dummy_score(table.metric, split.search, split.holdout, "the holdout")
    identity: dict[str, Any] = {"identity_columns": columns, "identities": known_as}
    return PreparedTable(**vars(table), **identity, folds=folds, dummy_scores=dummies)


def _check_models(models: ModelChoice, metric: Metric) -> None:
    task = metric.dataset.target.task
    for model in models.models.values():
        estimator = model.estimator
        if is_classifier(estimator) if task == "regression" else is_regressor(estimator):
            raise InputError(f"{model.name} cannot do a {task} task. Choose another model.")
        can_answer = any(offers(estimator, method) for method in metric.methods)
        # A preset is calibrated, and a searched parameter such as `loss` may add the method.
        searches_choices = any(isinstance(d, Choice) for d in model.space.dimensions.values())
        if not (can_answer or model.preset or searches_choices):
            raise InputError(
                f"{metric.name} needs {' or '.join(metric.methods)}, which "
                f"{model.name} lacks. Choose another metric."
            )


def _dummy_score(metric: Metric, train: Rows, scored: Rows, where: str) -> float:
    """A dummy's score, which also proves that the metric can be computed on these rows."""
    target = metric.dataset.target
    if target.labels is not None and len(np.unique(target.values[train])) < 2:
        raise InputError(f"The rows before {where} hold only one class. {_class_advice(target)}")
    try:
        score = dummy_predictions(metric, train, scored).score()
    except Exception as error:
        if not metric.named and isinstance(error, AttributeError):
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
    advice = _class_advice(target) if lacks_class else "Choose another metric."
    raise InputError(
        f"The metric {metric.name} fails on {where} of this {target.task} task: {cause}. {advice}"
    )


def _class_advice(target: Target) -> str:
    counts = np.bincount(target.values)
    return (
        f"The class {target.labels[counts.argmin()].item()!r} has {counts.min():,} rows, too "
        "few for every split. Add rows, lower cv, or use a metric such as accuracy."
    )


def _implied(specs: list[ModelSpec], metric: Any) -> bool | None:
    """Whether the user's estimator, or else the metric, is for classes."""
    for model in (spec.name for spec in specs):
        if not isinstance(model, str) and (is_classifier(model) or is_regressor(model)):
            return bool(is_classifier(model))
    return metric_classifies(metric)


def _fewest_training_rows(study: Study, dataset: Dataset) -> int:
    """A safe guess at the smallest fold's training rows, needed before the folds are cut."""
    folds = study.cv if isinstance(study.cv, int) else 5
    return max(len(dataset) // (4 if dataset.times is None else 3 * (folds + 1)), 1)


def _default_metric(dataset: Dataset, models: ModelChoice) -> str:
    def all_offer(*methods: str) -> bool:
        estimators = (model.estimator for model in models.models.values())
        return all(any(offers(each, method) for method in methods) for each in estimators)

    if dataset.target.task == "regression":
        return "neg_root_mean_squared_error"
    if dataset.target.task == "binary":
        return "roc_auc" if all_offer("predict_proba", "decision_function") else "accuracy"
    return "neg_log_loss" if all_offer("predict_proba") else "accuracy"
