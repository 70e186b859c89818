"""A registered model's predictions for a table."""

import pandas as pd

from prefect_hpo.data.reading import read_table
from prefect_hpo.registry.packaging import RECORD_FILE
from prefect_hpo.registry.versions import Registry, load_tuned_model
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.sources import ReadOptions


def predict_table(
    registry: Registry, reference: str, source: str, options: ReadOptions, *, proba: bool
) -> pd.DataFrame:
    """The column `prediction` and, with `proba`, `probability_<label>` for each class."""
    version = registry.version(reference)
    with registry.downloaded(version) as folder:
        if not (folder / RECORD_FILE).exists():
            raise InputError(
                f"Version {version.version} of {registry.name!r} was not made by prefect-hpo. "
                "Use `mlflow models predict`, or choose another with --version."
            )
        model = load_tuned_model(folder)
    predictor = model.predictor
    if proba and not predictor.offers("predict_proba"):
        raise InputError(f"The model {registry.name!r} gives no probabilities. Remove --proba.")
    categories = [name for name, entry in predictor.schema.items() if entry["kind"] == "text"]
    rows = read_table(source, options, as_text=categories)
    try:
        encoded = predictor.encode(model.conform(rows, predictor.schema))
    except ValueError as error:
        raise InputError(str(error)) from None
    predictions = pd.DataFrame({"prediction": predictor.respond("predict", encoded)})
    if proba:
        names = [f"probability_{label}" for label in predictor.labels]
        probabilities = pd.DataFrame(predictor.respond("predict_proba", encoded), columns=names)
        return predictions.join(probabilities)
    return predictions
