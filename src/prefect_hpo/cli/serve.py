"""prefect-hpo serve"""

from contextlib import suppress
from typing import Annotated

from typer import Option

from prefect_hpo.cli import options


def serve(
    studies: options.StudyFiles,
    prefect_port: Annotated[
        int | None, Option(help="For the local server. 0 takes any free port.  [default: 4200]")
    ] = None,
) -> None:
    """Run the studies' schedules until Ctrl-C.

    Starts a local Prefect server unless PREFECT_API_URL names one.
    """
    with suppress(KeyboardInterrupt):
        from prefect_hpo.deployments.definitions import serve_studies

        serve_studies(studies, prefect_port)
