"""The MLflow model. This file is saved with it, and runs where prefect-hpo is not installed."""

import pickle
import runpy
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class TunedModel(PythonModel):
    """Takes raw rows. `params={"method": "predict_proba"}` gives a column for each class."""

    def load_context(self, context: Any) -> None:
        files = context.artifacts
        self.conform = runpy.run_path(files["columns"])["conform"]
        parts = pickle.loads(Path(files["fitted"]).read_bytes())
        self.predictor = runpy.run_path(files["predictor"])["Predictor"](**parts)

    def predict(
        self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> Any:
        method = (params or {}).get("method", "predict")
        offered = [each for each in ("predict", "predict_proba") if self.predictor.offers(each)]
        if method not in offered:
            raise ValueError(f"This model has no method {method!r}. Use {' or '.join(offered)}.")
        features = self.conform(pd.DataFrame(model_input), self.predictor.schema)
        output = self.predictor.respond(method, self.predictor.encode(features))
        if method == "predict_proba":
            return pd.DataFrame(output, columns=self.predictor.labels.tolist())
        return output.astype(object) if output.dtype.kind == "U" else output


set_model(TunedModel())
