"""prefect-hpo check"""

import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Argument, Exit, Option

from prefect_hpo.cli import options

DEGRADED = 3


def check(
    study: Annotated[str, Argument(metavar="STUDY.yaml|NAME", help="A study file, or a name.")],
    table: Annotated[
        str | None, Argument(metavar="[TABLE]", help="After a name: new rows, labelled or not.")
    ] = None,
    retune: Annotated[bool, Option("--retune", help="Retune if the champion is degraded.")] = False,
    rollback: Annotated[
        bool, Option("--rollback", help="Restore the champion before, if it is clearly better.")
    ] = False,
    read: options.Read = None,
    as_json: options.AsJson = False,
) -> None:
    """Score the champion on new rows, against its own record.

    Exits with 3 if it is degraded or cannot serve.
    """
    from prefect_hpo import api

    with redirect_stdout(sys.stderr):
        settings = options.read_settings(read)
        result = api.check(study, table, retune=retune, rollback=rollback, read=settings)
    print(result.to_json() if as_json else result.as_text())
    raise Exit(DEGRADED if result.degraded else 0)
