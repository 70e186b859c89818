"""A registered model's predictions for a table."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.new_rows import open_rows
from prefect_hpo.data.tables.expected import Expected, column_named
from prefect_hpo.registry.packaging import RECORD_FILE, ModelRecord
from prefect_hpo.registry.versions import Registry, load_tuned_model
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


def text_inputs(model: Any) -> list[str]:
    """The columns that must stay text when a table is read for this model."""
    return [name for name, entry in model.predictor.schema.items() if entry["kind"] == "text"]


def features_of(model: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows' features as the model takes them."""
    try:
        return model.conform(rows, model.predictor.schema)
    except ValueError as error:
        raise InputError(str(error)) from None


def predict_table(
    registry: Registry,
    reference: str,
    source: str,
    options: ReadOptions,
    *,
    proba: bool,
    keep: Sequence[str] = (),
) -> Iterator[pd.DataFrame]:
    """The answers of a registered version, as `predict_batches` gives them."""
    model, record = load_version(registry, registry.version(reference))
    if proba and not model.predictor.offers("predict_proba"):
        raise InputError(f"The model {registry.name!r} gives no probabilities. Remove --proba.")
    return predict_batches(model, record, source, options, proba=proba, keep=keep)


def predict_batches(
    model: Any,
    record: ModelRecord,
    source: str,
    options: ReadOptions,
    *,
    proba: bool = False,
    keep: Sequence[str] = (),
) -> Iterator[pd.DataFrame]:
    """One row for each of the table's, in batches.

    The columns are `prediction`, with `proba` a `probability_<label>` for each class, the study's
    id column if the table has it, and those in `keep`.
    """
    labels = model.predictor.labels if proba else []
    outputs = ["prediction", *(f"probability_{label}" for label in labels)]
    with open_rows(source, Expected.of(model.predictor.schema, record.read), options) as rows:
        for batch in rows.batches(_copied_columns(rows.columns, record.id, keep, outputs)):
            answers = dict(zip(outputs, _answers(model, batch.inputs, proba), strict=True))
            yield pd.DataFrame(answers).join(batch.copied)


def _answers(model: Any, inputs: pd.DataFrame, proba: bool) -> list[Any]:
    """The predictions and, with `proba`, each class's probabilities."""
    predictor = model.predictor
    try:
        encoded = predictor.encode(features_of(model, inputs))
    except ValueError as error:
        raise InputError(str(error)) from None
    probabilities = predictor.respond("predict_proba", encoded).T if proba else []
    return [predictor.respond("predict", encoded), *probabilities]


def _copied_columns(
    columns: list[str], id_column: str | None, keep: Sequence[str], outputs: list[str]
) -> list[str]:
    """The table's names for the id column, if it has one, and for those to keep."""
    found = [column_named(id_column, columns)] if id_column else []
    for name in keep:
        found.append(column_named(name, columns))
        if found[-1] is None:
            raise unknown("--keep column", name, columns)
    copied = list(dict.fromkeys(filter(None, found)))
    for name in copied:
        if name in outputs:
            raise InputError(
                f"Column {name!r} cannot be copied, since an output has that name. "
                "Rename it in the table, or leave it out."
            )
    return copied
