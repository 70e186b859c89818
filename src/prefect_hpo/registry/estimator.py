"""A registered version as a fitted scikit-learn estimator."""

import pickle
from collections.abc import Callable
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from prefect_hpo.data.portable.columns import as_frame
from prefect_hpo.data.portable.predictor import Predictor


def _offered(method: str) -> Callable[["TunedEstimator"], bool]:
    return lambda tuned: tuned._predictor.offers(method)


class TunedEstimator(BaseEstimator):  # type: ignore[misc]
    """Takes raw rows, as a frame or as an array in the order of `feature_names_in_`.

    Like `FrozenEstimator`, it stays as it is under `fit` and `clone`. `estimator_` is the
    estimator inside it, which takes what `prepare` gives.
    """

    _predictor: Predictor

    def __init__(self, name: str, version: int) -> None:
        self.name, self.version = name, version

    @staticmethod
    def of(name: str, version: int, predictor: Predictor) -> "TunedEstimator":
        tuned = (TunedRegressor if predictor.labels is None else TunedClassifier)(name, version)
        tuned._predictor, tuned.estimator_ = predictor, predictor.estimator
        tuned.feature_names_in_ = np.array(list(predictor.schema), dtype=object)
        tuned.n_features_in_ = len(predictor.schema)
        return tuned

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        return self

    def prepare(self, X: Any) -> pd.DataFrame:
        """The rows as `estimator_` takes them, with a name for each column."""
        encoded = self._encode(X)
        encoder: Any = self._predictor.encoder
        if isinstance(encoded, pd.DataFrame):
            return encoded
        if isinstance(encoder, list):
            return pd.DataFrame(encoded, columns=[output[0] for output in encoder])
        return pd.DataFrame(encoded, columns=encoder.get_feature_names_out())  # Format 1.

    def predict(self, X: Any) -> Any:
        return self._predictor.respond("predict", self._encode(X))

    def _encode(self, rows: Any) -> Any:
        return self._predictor.encode(as_frame(rows, list(self._predictor.schema)))

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __reduce__(self) -> tuple[Any, ...]:
        # The version's own code can be imported from nowhere, so it travels by value.
        return _unpickled, (self.name, self.version, cloudpickle.dumps(self._predictor))


def _unpickled(name: str, version: int, predictor: bytes) -> TunedEstimator:
    return TunedEstimator.of(name, version, pickle.loads(predictor))


class TunedRegressor(RegressorMixin, TunedEstimator):  # type: ignore[misc]
    """A registered model of numbers."""


class TunedClassifier(ClassifierMixin, TunedEstimator):  # type: ignore[misc]
    """A registered model of classes."""

    @property
    def classes_(self) -> Any:
        return self._predictor.labels

    @available_if(_offered("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._predictor.respond("predict_proba", self._encode(X))

    @available_if(_offered("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        return self._predictor.respond("decision_function", self._encode(X))
