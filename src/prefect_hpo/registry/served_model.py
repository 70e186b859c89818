"""The MLflow model. This file is saved with it, and runs where prefect-hpo is not installed."""

import pickle
import sys
import uuid
from functools import wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.pyfunc import PyFuncModel
from mlflow.pyfunc.model import PythonModel

READS_OWN_INPUTS = "reads_own_inputs"


class Refusal(MlflowException, ValueError):
    """Bad input. A server tells its client the cause only of MLflow's own errors."""

    def __init__(self, message: str) -> None:
        super().__init__(message, INVALID_PARAMETER_VALUE)


class TunedModel(PythonModel):
    """Takes raw rows. `params={"method": "predict_proba"}` gives a column for each class."""

    def load_context(self, context: Any) -> None:
        files = context.artifacts
        parts = pickle.loads(Path(files["fitted"]).read_bytes())
        self.predictor = _import_apart(files["code"], "predictor").Predictor(**parts)
        _leave_inputs_to_the_model()

    def predict(
        self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> Any:
        predictor, method = self.predictor, (params or {}).get("method", "predict")
        if method not in ("predict", "predict_proba") or not predictor.offers(method):
            offered = "predict or predict_proba" if predictor.offers("predict_proba") else "predict"
            raise Refusal(f"This model has no method {method!r}. Use {offered}.")
        try:
            output = predictor.answer(method, model_input)
        except ValueError as error:
            raise Refusal(str(error)) from error
        if method == "predict_proba":
            return pd.DataFrame(output, columns=predictor.labels.tolist())
        return output.astype(object) if output.dtype.kind == "U" else output


def _import_apart(folder: str, module: str) -> Any:
    """A module of the package in a folder. No other version's code can be mistaken for it."""
    package = ModuleType(name := f"model_{uuid.uuid4().hex}")
    package.__path__ = [folder]
    sys.modules[name] = package
    try:
        return import_module(f"{name}.{module}")
    finally:
        for each in [each for each in list(sys.modules) if each.startswith(name)]:
            del sys.modules[each]


def _leave_inputs_to_the_model() -> None:
    """Makes pyfunc pass rows unchecked to models that ask for it, and only to those.

    MLflow's check of a typed signature refuses valid rows, such as integers for floats,
    categoricals and zoned times. With untyped columns it visits each cell, and loses the types.
    """
    checked = PyFuncModel.predict
    if hasattr(checked, READS_OWN_INPUTS):
        return

    @wraps(checked)
    def predict(self: Any, data: Any, params: dict[str, Any] | None = None) -> Any:
        if (getattr(self.metadata, "metadata", None) or {}).get(READS_OWN_INPUTS):
            return self.unwrap_python_model().predict(None, data, params)
        return checked(self, data, params)

    setattr(predict, READS_OWN_INPUTS, True)
    setattr(PyFuncModel, "predict", predict)  # noqa: B010


set_model(TunedModel())
