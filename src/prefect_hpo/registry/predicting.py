"""A registered model's predictions for a table."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.data.reading import read_table
from prefect_hpo.registry.packaging import RECORD_FILE, ModelRecord
from prefect_hpo.registry.versions import Registry, load_tuned_model
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.sources import ReadOptions


def load_version(registry: Registry, version: ModelVersion) -> tuple[Any, ModelRecord]:
    with registry.downloaded(version) as folder:
        if not (folder / RECORD_FILE).exists():
            raise InputError(
                f"Version {version.version} of {registry.name!r} was not made by prefect-hpo. "
                "Use `mlflow models predict`, or choose another with --version."
            )
        record = ModelRecord.model_validate_json((folder / RECORD_FILE).read_bytes())
        return load_tuned_model(folder), record


def read_rows(
    model: Any,
    source: Any,
    options: ReadOptions,
    folder: str = ".",
    secret: Callable[[str], str] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table as read, and its features as the model takes them."""
    schema = model.predictor.schema
    categories = [name for name, entry in schema.items() if entry["kind"] == "text"]
    rows = read_table(source, options, folder=folder, as_text=categories, secret=secret)
    try:
        return rows, model.conform(rows, schema)
    except ValueError as error:
        raise InputError(str(error)) from None


def predict_table(
    registry: Registry, reference: str, source: str, options: ReadOptions, *, proba: bool
) -> pd.DataFrame:
    """The column `prediction` and, with `proba`, `probability_<label>` for each class."""
    model, _ = load_version(registry, registry.version(reference))
    predictor = model.predictor
    if proba and not predictor.offers("predict_proba"):
        raise InputError(f"The model {registry.name!r} gives no probabilities. Remove --proba.")
    _, features = read_rows(model, source, options)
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
