"""prefect-hpo resume"""

import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Argument, Option

from prefect_hpo.cli import options


def resume(
    study: Annotated[
        str,
        Argument(metavar="NAME|STUDY.yaml", help="Its name or, on another machine, its file."),
    ],
    run: Annotated[
        str | None, Option(metavar="ID", help="An MLflow or Prefect run.  [default: the latest]")
    ] = None,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
) -> None:
    """Continue a search that was stopped or could not finish."""
    from prefect_hpo.api import relaunch
    from prefect_hpo.report.summary import as_text

    with redirect_stdout(sys.stderr):
        result = relaunch(study, run, True, {"cluster": cluster})
    print(result.to_json() if as_json else f"\n{as_text(result)}")
