"""prefect-hpo predict"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option

from prefect_hpo.cli import options


def predict(
    name: options.Name,
    table: Annotated[str, Argument(metavar="TABLE", help="The rows to predict.")],
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column to copy to the output. Repeat for several."),
    ] = None,
    version: Annotated[str, Option(help="A version's number or alias.")] = "champion",
    output: Annotated[Path | None, Option("--output", "-o", help="A file to write.")] = None,
    read: options.Read = None,
) -> None:
    """Write the champion's predictions as CSV, one for each row."""
    from prefect_hpo.core.errors import InputError
    from prefect_hpo.data.tables.delimited import write_csv
    from prefect_hpo.registry.predicting import predict_batches
    from prefect_hpo.registry.saved_model import SavedModel
    from prefect_hpo.registry.versions import Registry
    from prefect_hpo.study.sources import ReadOptions
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    if output is not None and output.resolve() == Path(table).resolve():
        raise InputError("--output would overwrite the table. Name another file.")
    settings = ReadOptions.parse(options.read_settings(read) or {}, "--read")
    with own_mlflow_settings():
        registry = Registry(connect(), name)
        model = SavedModel.of(registry, registry.version(version))
    batches = predict_batches(model, table, settings, proba=proba, keep=keep or ())
    with _opened(output) as destination:
        for number, batch in enumerate(batches):
            write_csv(batch, destination, header=number == 0)


@contextmanager
def _opened(output: Path | None) -> Iterator[TextIO]:
    """Standard output, or a file that takes the place of `output` only once it is complete."""
    from prefect_hpo.core.errors import InputError

    if output is None:
        yield sys.stdout
        return
    # A device or a pipe cannot be replaced.
    is_stream = output.exists() and not output.is_file()
    final = output.resolve()
    draft = output if is_stream else final.with_name(f".{final.name}.{os.getpid()}.part")
    try:
        stream = draft.open("w", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {output} ({error.strerror}). Name another file.") from None
    if is_stream:
        with stream:
            yield stream
        return
    try:
        with stream:
            if final.exists():
                shutil.copymode(final, draft)
            yield stream
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
