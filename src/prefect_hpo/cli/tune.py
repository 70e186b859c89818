"""prefect-hpo tune"""

import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Context, Option

from prefect_hpo.cli import options


def tune(
    context: Context,
    source: options.Source,
    target: options.Target = None,
    name: Annotated[str | None, Option(help="The model's name.  [default: the file's]")] = None,
    model: options.Models = None,
    strategy: Annotated[str | None, Option(help="See `prefect-hpo strategies`.")] = None,
    metric: options.Metric = None,
    trials: options.Trials = None,
    timeout: options.Timeout = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    seed: Annotated[int | None, Option(help="Fixes the folds and the search.")] = None,
    task: Annotated[str | None, Option(help="binary, multiclass or regression.")] = None,
    time: Annotated[str | None, Option(metavar="COL", help="Train on the past only.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Keep groups on one side.")] = None,
    nested: Annotated[
        int | None, Option(metavar="K", help="Estimate the score by nested cross-validation.")
    ] = None,
    alternatives: Annotated[
        int | None, Option(metavar="N", help="Also report N distinct near-best configurations.")
    ] = None,
    read: options.Read = None,
    if_changed: Annotated[
        bool, Option("--if-changed", help="Skip if the study and 98% of the rows are unchanged.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Search for the best model, score it and register it.

    Options override the study file.
    """
    from prefect_hpo import api
    from prefect_hpo.report.summary import as_text
    from prefect_hpo.study.loading import load_study

    # A user's own modules may print, and standard output is for the result alone.
    with redirect_stdout(sys.stderr):
        study = load_study(source, **options.study_settings(context, "if_changed"))
        result = api.launch(study, True, if_changed=if_changed)
    print(result.to_json() if as_json else f"\n{as_text(result)}")
