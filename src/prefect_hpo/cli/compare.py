"""prefect-hpo compare"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Context, Option

from prefect_hpo.cli import options


def compare(
    context: Context,
    source: options.Source,
    strategies: Annotated[
        list[str],
        Option("--strategies", "--strategy", help="Names with commas between, as in random,tpe."),
    ],
    seeds: Annotated[int, Option(help="Searches for each strategy.")] = 3,
    target: options.Target = None,
    model: options.Models = None,
    metric: options.Metric = None,
    trials: options.Trials = None,
    timeout: options.Timeout = None,
    workers: options.Workers = None,
    read: options.Read = None,
    plot: Annotated[Path | None, Option(help="Save the plot here too: PNG, SVG or PDF.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare strategies on one study, at equal budget."""
    if plot is not None and not (plot.parent.is_dir() and plot.suffix in (".png", ".svg", ".pdf")):
        raise BadParameter(
            "Name a .png, .svg or .pdf file in a folder that exists.", param_hint="--plot"
        )
    from prefect_hpo import api

    names = [name.strip() for each in strategies for name in each.split(",")]
    with redirect_stdout(sys.stderr):
        result = api.compare(source, names, **options.study_settings(context, "strategies", "plot"))
    if plot is not None:
        result.plot().savefig(plot)
    if as_json:
        facts = {"name": result.name, "run_id": result.run_id, "strategies": result.table()}
        print(json.dumps(facts))
    else:
        print(f"\n{result.as_markdown()}")
        print(f"The plot is in MLflow: experiment {result.name}, run 'comparison'.")
