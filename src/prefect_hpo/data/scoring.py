"""Scores predictions with a scikit-learn scorer, predicting once however often it scores."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import sklearn
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import get_tags

from prefect_hpo.core.errors import unknown
from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.positive import for_class, takes_positive
from prefect_hpo.data.sklearn_private import rebuilt, response_methods, score_function
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.local_code import LocalCode

RESPONSES = ("predict", "predict_proba", "decision_function")
_NEED_ALL_LABELS = ("neg_log_loss", "d2_log_loss_score", "top_k_accuracy")


def resolve_metric(spec: Any, code: LocalCode) -> Any:
    """A scorer's name, checked, or the scorer that an import path names."""
    if spec is None or callable(spec) or spec in get_scorer_names():
        return spec
    if isinstance(spec, str) and {".", ":"} & set(spec):
        return code.load(spec)
    raise unknown("metric", spec, get_scorer_names())


def metric_classifies(spec: Any) -> bool | None:
    """Whether a metric is for classes or for numbers, if that can be told."""
    scorer = get_scorer(spec) if isinstance(spec, str) else spec
    module = getattr(score_function(scorer), "__module__", None) or ""
    return not module.endswith("_regression") if module.startswith("sklearn.") else None


class Metric:
    """A scorer for one dataset. Named scorers see class codes, so they work with any labels."""

    def __init__(self, spec: Any, dataset: Dataset) -> None:
        self.dataset = dataset
        self.named = isinstance(spec, str)
        self.scorer = get_scorer(spec)
        function = score_function(self.scorer) or self.scorer
        self.name: str = spec if self.named else getattr(function, "__name__", "score")
        self.methods = response_methods(self.scorer) or RESPONSES
        target = dataset.target
        self.takes_groups = "groups" in inspect.signature(function).parameters
        self.uses_positive = self.named and target.task == "binary" and takes_positive(self.scorer)
        if self.uses_positive or target.chosen is not None:
            label = target.positive if self.named else target.labels[target.positive].item()
            self.scorer = for_class(self.scorer, label, is_last=target.positive == 1)
        if spec in _NEED_ALL_LABELS and target.labels is not None:
            self.scorer = rebuilt(self.scorer, labels=np.arange(len(target.labels)))

    def on(self, dataset: Dataset) -> "Metric":
        """The same metric, for other rows or columns with the same target."""
        other = copy(self)
        other.dataset = dataset
        return other

    def method_of(self, predictor: Predictor) -> str | None:
        """The method whose output is scored, if the predictor offers any that will do."""
        return next((each for each in self.methods if predictor.offers(each)), None)

    def predictions(self, predictor: Predictor, rows: Rows, encoded: Any = None) -> "Predictions":
        if encoded is None:
            encoded = predictor.encode(self.dataset.given.iloc[rows])
        return Predictions(self, predictor, rows, lambda m: predictor.respond(m, encoded))


class Predictions:
    """One model's outputs on some rows."""

    def __init__(
        self, metric: Metric, predictor: Predictor, rows: Rows, respond: Callable[[str], Any]
    ) -> None:
        self.metric, self.predictor, self.rows = metric, predictor, rows
        self._labelled = rows
        labels = metric.dataset.target.labels

        @cache
        def output(method: str) -> Any:
            coded = metric.named and labels is not None and method == "predict"
            return np.searchsorted(labels, respond(method)) if coded else respond(method)

        self.respond = respond
        self.output: Callable[[str], Any] = output

    def reordered(self, order: Any) -> "Predictions":
        """The same outputs dealt to other rows: what the model scores with no skill.

        It is the labels that move, since a scorer may get outputs in ways of its own.
        """
        other = copy(self)
        other._labelled = self.rows[np.argsort(order)]
        return other

    def score(self, sample: Any = slice(None)) -> float:
        """The score on all the rows, or on a sample of positions among them."""
        metric, data, rows = self.metric, self.metric.dataset, self._labelled[sample]
        truth, features = data.target.values[rows], None
        roles = {} if data.weights is None else {"sample_weight": data.weights[rows]}
        config = {"skip_parameter_validation": True}
        if not metric.named:
            features = data.given.iloc[self.rows[sample]]
            truth = data.target.as_given(rows, features.index)
            config |= self.predictor.config
        if metric.takes_groups and data.group_values is not None:
            roles["groups"] = data.group_values[rows]
            config["enable_metadata_routing"] = True  # Or else a scorer takes only weights.
        with ignoring_warnings(), sklearn.config_context(**config):
            return float(metric.scorer(_Replay(self, sample, features), features, truth, **roles))

    def score_of(self, sample: Any = slice(None)) -> float:
        """The same as `score`, for scoring many times over: common metrics skip the checks."""
        metric, target = self.metric, self.metric.dataset.target
        formula = QUICK_FORMULAS[target.task].get(metric.name)
        method = metric.method_of(self.predictor)
        if not (formula and method and metric.named) or metric.dataset.weights is not None:
            return self.score(sample)
        return float(formula(target.values[self._labelled[sample]], self.output(method)[sample]))


class _Replay:
    """Stands in for the estimator before a scorer, and answers from remembered outputs."""

    def __init__(self, predictions: Predictions, sample: Any, features: Any) -> None:
        self._predictions, self._sample, self._features = predictions, sample, features
        labels = predictions.metric.dataset.target.labels
        if labels is not None:
            self.classes_ = np.arange(len(labels)) if predictions.metric.named else labels

    def __sklearn_tags__(self) -> Any:
        classifies = self._predictions.predictor.labels is not None
        return get_tags(DummyClassifier() if classifies else DummyRegressor())

    def score(self, features: Any, truth: Any, **weights: Any) -> float:
        """The estimator's own score, which takes rows and targets as it was trained on them."""
        predictor = self._predictions.predictor
        if predictor.labels is None:
            truth = (truth - predictor.target_scale[0]) / predictor.target_scale[1]
        elif predictor.coded:
            truth = np.searchsorted(predictor.labels[predictor.fitted_codes], truth)
        return float(predictor.estimator.score(predictor.encode(features), truth, **weights))

    def __getitem__(self, steps: Any) -> Any:
        return self._predictions.predictor.estimator[steps]

    def __getattr__(self, name: str) -> Any:
        predictor = self._predictions.predictor
        if name not in RESPONSES or not predictor.offers(name):
            return getattr(predictor.estimator, name)

        def respond(features: Any) -> Any:
            if features is self._features:
                return self._predictions.output(name)[self._sample]
            return predictor.respond(name, predictor.encode(features))

        respond.__name__ = name
        return respond


def _area_under_curve(truth: Any, scores: Any) -> float:
    positive, scores = truth == 1, scores.reshape(len(truth), -1)[:, -1]
    negatives = np.sort(scores[~positive])
    if np.isnan(scores).any() or len(negatives) in (0, len(truth)):
        return np.nan
    below = sum(negatives.searchsorted(scores[positive], side).sum() for side in ("left", "right"))
    return float(below / (2 * len(negatives) * positive.sum()))


def _log_likelihood(truth: Any, chances: Any) -> float:
    least = np.finfo(chances.dtype).eps
    return float(np.log(chances[np.arange(len(truth)), truth].clip(least, 1 - least)).mean())


def _explained(truth: Any, guess: Any) -> float:
    if len(truth) < 2:
        return np.nan
    error, spread = np.mean((guess - truth) ** 2), truth.var()
    return float(1 - error / spread if spread else error == 0)


_ANY_CLASSES = {"accuracy": lambda t, g: np.mean(t == g), "neg_log_loss": _log_likelihood}
# Common scorers without scikit-learn's input checks, which cost ten times their arithmetic, for
# each look at a learning curve and each resample of a holdout.
QUICK_FORMULAS: dict[str, dict[str, Callable[[Any, Any], Any]]] = {
    "binary": {**_ANY_CLASSES, "roc_auc": _area_under_curve},
    "multiclass": _ANY_CLASSES,
    "regression": {
        "neg_root_mean_squared_error": lambda t, g: -np.sqrt(np.mean((g - t) ** 2)),
        "neg_mean_squared_error": lambda t, g: -np.mean((g - t) ** 2),
        "neg_mean_absolute_error": lambda t, g: -np.mean(np.abs(g - t)),
        "r2": _explained,
    },
}
