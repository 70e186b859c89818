"""prefect-hpo predict"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prefect_hpo.cli import options


def predict(
    name: options.Name,
    table: Annotated[str, Argument(metavar="TABLE", help="The rows to predict.")],
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    version: Annotated[str, Option(help="A version's number or alias.")] = "champion",
    output: Annotated[Path | None, Option("--output", "-o", help="A file to write.")] = None,
    read: options.Read = None,
) -> None:
    """Write the champion's predictions as CSV, one for each row."""
    from prefect_hpo.core.errors import InputError
    from prefect_hpo.data.tables.delimited import write_csv
    from prefect_hpo.registry.predicting import predict_table
    from prefect_hpo.registry.versions import Registry
    from prefect_hpo.study.sources import ReadOptions
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    if output is not None and output.resolve() == Path(table).resolve():
        raise InputError("--output would overwrite the table. Name another file.")
    settings = ReadOptions.parse(options.read_settings(read) or {}, "--read")
    with own_mlflow_settings():
        registry = Registry(connect(), name)
        predictions = predict_table(registry, version, table, settings, proba=proba)
    write_csv(predictions, output or sys.stdout)
