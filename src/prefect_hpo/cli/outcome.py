"""prefect-hpo outcome"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from prefect_hpo.cli import options

Repeated = list[str] | None


def outcome(
    context: Context,
    source: Annotated[
        str, Argument(metavar="MODEL|OUTCOME.yaml", help="A registered model, or an outcome file.")
    ],
    table: Annotated[str | None, Argument(metavar="[TABLE]", help="Real rows.")] = None,
    goal: Annotated[
        str | None, Option(help="maximize, minimize, or a value to hit.  [default: maximize]")
    ] = None,
    label: Annotated[str | None, Option(help="The class whose probability is meant.")] = None,
    count: Annotated[int | None, Option(help="How many proposals.  [default: 5]")] = None,
    freeze: Annotated[Repeated, Option(metavar="COL=VALUE", help="Hold a feature still.")] = None,
    bound: Annotated[Repeated, Option(metavar="COL=LOW:HIGH", help="Each end is optional.")] = None,
    curve: Annotated[
        str | None, Option(metavar="COL", help="Aim at the area under the curve over a feature.")
    ] = None,
    objective: Annotated[str | None, Option(help="module:function of (rows, predict).")] = None,
    constraint: Annotated[Repeated, Option(help="module:function of the rows.")] = None,
    penalty: Annotated[str | None, Option(help="near_data, none or module:function.")] = None,
    version: Annotated[str | None, Option(help="A number or alias.  [default: champion]")] = None,
    evaluations: Annotated[int | None, Option(help="Inputs to try.  [default: 30000]")] = None,
    name: Annotated[str | None, Option(help="The experiment.  [default: MODEL-outcome]")] = None,
    workers: options.Workers = None,
    seed: Annotated[int | None, Option(help="Fixes the search.")] = None,
    read: options.Read = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A CSV file to write.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Find good and different inputs for a registered model.

    Options override the outcome file.
    """
    from prefect_hpo.api import launch
    from prefect_hpo.data.tables.delimited import write_csv
    from prefect_hpo.report.results import OutcomeResult
    from prefect_hpo.report.summary import as_text
    from prefect_hpo.study.outcome import load_outcome

    settings = options.study_settings(context, "table", "bound", "constraint", "output") | {
        "freeze": _by_column(freeze, "--freeze") or None,
        "bounds": {k: _limits(v) for k, v in _by_column(bound, "--bound").items()} or None,
        "curve": curve and {"over": curve},
    }
    with redirect_stdout(sys.stderr):
        study = load_outcome(source, reference=table, constraints=constraint, **settings)
        if output is not None:
            _check_output(output, [Path(source), Path(study.folder, str(study.objective.source))])
        result = launch(study, progress=True)
    assert isinstance(result, OutcomeResult)
    print(result.to_json() if as_json else f"\n{as_text(result)}")
    if output is not None:
        write_csv(result.table(), output)


def _check_output(output: Path, inputs: list[Path]) -> None:
    if output.resolve() in [each.resolve() for each in inputs]:
        raise BadParameter("It would overwrite an input. Name another file.", param_hint="--output")
    if output.is_dir() or not output.parent.is_dir():
        raise BadParameter("Name a file in a folder that exists.", param_hint="--output")


def _by_column(pairs: Repeated, option: str) -> dict[str, str]:
    split = [pair.partition("=") for pair in pairs or []]
    values = {column: value for column, equals, value in split if equals}
    if len(values) < len(split):
        raise BadParameter("Give COL=..., once for each column.", param_hint=option)
    return values


def _limits(text: str) -> dict[str, Any]:
    low, colon, high = text.partition(":")
    if not colon:
        raise BadParameter(f"{text!r} must have the form LOW:HIGH.", param_hint="--bound")
    return {"low": low or None, "high": high or None}
