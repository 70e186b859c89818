"""A registered model's predictions for a table."""

from typing import Any

import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.reading import read_table
from prefect_hpo.registry.saved_model import SavedModel
from prefect_hpo.registry.versions import Registry
from prefect_hpo.study.sources import ReadOptions


def text_inputs(model: Any) -> list[str]:
    """The columns that must stay text when a table is read for this model."""
    return [name for name, entry in model.predictor.schema.items() if entry["kind"] == "text"]


def features_of(model: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows' features as the model takes them."""
    try:
        return model.predictor.conform(rows)
    except ValueError as error:
        raise InputError(str(error)) from None


def predict_table(
    registry: Registry, reference: str, source: str, options: ReadOptions, *, proba: bool
) -> pd.DataFrame:
    """The column `prediction` and, with `proba`, `probability_<label>` for each class."""
    model = SavedModel.of(registry, registry.version(reference))
    predictor = model.predictor
    if proba and not predictor.offers("predict_proba"):
        raise InputError(f"The model {registry.name!r} gives no probabilities. Remove --proba.")
    features = features_of(model, read_table(source, options, as_text=text_inputs(model)))
    try:
        encoded = predictor.encode(features)
    except ValueError as error:
        raise InputError(str(error)) from None
    predictions = pd.DataFrame({"prediction": predictor.respond("predict", encoded)})
    if proba:
        names = [f"probability_{label}" for label in predictor.labels]
        probabilities = pd.DataFrame(predictor.respond("predict_proba", encoded), columns=names)
        return predictions.join(probabilities)
    return predictions
