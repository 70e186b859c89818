"""A model's MLflow signature, by which a server reads requests before the model sees them."""

from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec
from mlflow.types import Schema as Columns

from prefect_hpo.data.portable.columns import Schema
from prefect_hpo.data.portable.predictor import Predictor

_LABEL_TYPES = {"b": "boolean", "i": "long", "f": "double", "U": "string"}


def signature_of(predictor: Predictor) -> ModelSignature:
    inputs = [ColSpec(_type_of(entry), name) for name, entry in predictor.schema.items()]
    output = "double" if predictor.labels is None else _LABEL_TYPES[predictor.labels.dtype.kind]
    method = ParamSchema([ParamSpec("method", "string", "predict")])
    return ModelSignature(Columns(list(inputs)), Columns([ColSpec(output, "prediction")]), method)


def _type_of(entry: dict[str, Any]) -> str:
    """`double` for bare numbers, and else `string`, which a server hands on as it came.

    As `long` it would cut 1.9 to 1, as `boolean` take "false" for true, and as `datetime` guess
    the order of day and month.
    """
    markers = pd.to_numeric(pd.Series(entry.get("missing", []), dtype=object), errors="coerce")
    is_written = any(entry.get(key) for key in ("worded", "duration", "long")) or markers.hasnans
    is_written |= entry.get("decimal") == ","
    return "double" if _kind_of(entry) == "number" and not is_written else "string"


def _kind_of(entry: dict[str, Any]) -> str:
    return "flag" if entry.get("dtype") == "bool" else str(entry["kind"])


def input_kinds(schema: Schema) -> dict[str, str]:
    """What each input means: a `number`, a `flag`, a `date` or `text`."""
    return {name: _kind_of(entry) for name, entry in schema.items()}
