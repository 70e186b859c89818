"""A registered model's predictions for a table."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.new_rows import open_rows
from prefect_hpo.data.novelty import Novelty
from prefect_hpo.data.portable.columns import find_column
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.registry.saved_model import SavedModel
from prefect_hpo.study.sources import ReadOptions

logger = logging.getLogger(__name__)


def predict_batches(
    model: SavedModel,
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
    predictor, record = model.predictor, model.record
    if proba and not predictor.offers("predict_proba"):
        raise InputError("The model gives no probabilities. Remove --proba.")
    labels = predictor.labels if proba else []
    outputs = ["prediction", *(f"probability_{label}" for label in labels)]
    novelty = Novelty(predictor.schema)
    with open_rows(source, Expected.of(predictor.schema, record.read), options) as rows:
        for batch in rows.batches(_copied_columns(rows.columns, record.id, keep, outputs)):
            answers = dict(zip(outputs, _answers(predictor, batch.inputs, proba), strict=True))
            novelty.add(batch.inputs)
            yield pd.DataFrame(answers).join(batch.copied)
    for name, share in novelty.mostly_new().items():
        logger.warning(
            "%.0f%% of the values in column %r never occurred in training, so they tell the model "
            "nothing. Check how they are spelled.",
            100 * share,
            name,
        )


def _answers(predictor: Predictor, inputs: pd.DataFrame, proba: bool) -> list[Any]:
    """The predictions and, with `proba`, each class's probabilities."""
    try:
        encoded = predictor.encode(inputs)
        probabilities = predictor.respond("predict_proba", encoded).T if proba else []
        return [predictor.respond("predict", encoded), *probabilities]
    except ValueError as error:
        raise InputError(f"The model refuses these rows. {error}") from None


def _copied_columns(
    columns: list[str], id_column: str | None, keep: Sequence[str], outputs: list[str]
) -> list[str]:
    """The table's names for the id column, if it has one, and for those to keep."""
    found = [find_column(id_column, columns)] if id_column else []
    for name in keep:
        found.append(find_column(name, columns))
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
