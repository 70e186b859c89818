"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

Name = Annotated[str, Argument(metavar="NAME", help="The study, which names its model.")]
Source = Annotated[str, Argument(metavar="STUDY.yaml|TABLE", help="A study file, or a table.")]
StudyFiles = Annotated[list[Path], Argument(metavar="STUDY.yaml...", help="Study files.")]
Target = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Models = Annotated[list[str] | None, Option(help="A preset or an import path. Repeat for several.")]
Metric = Annotated[str | None, Option(help="A scikit-learn scorer, such as roc_auc.")]
Trials = Annotated[int | None, Option(help="The most configurations to try.")]
Timeout = Annotated[str | None, Option(help="The longest to search, such as 90s or 10m.")]
Workers = Annotated[int | None, Option(help="Worker processes.  [default: one per core]")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Fit on the workers of this Dask scheduler.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Read = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A data.read setting, such as decimal=,")
]


def read_settings(pairs: list[str] | None) -> dict[str, Any] | None:
    """A key that is given twice collects its values in a list."""
    values: dict[str, list[str]] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadParameter(f"{pair!r} must have the form KEY=VALUE.", param_hint="--read")
        values.setdefault(key, []).append(value)
    return {key: each if len(each) > 1 else each[0] for key, each in values.items()} or None


def study_settings(context: Context, *others: str) -> dict[str, Any]:
    """The command's options as a study's keys, but for `others` that are the command's own."""
    given = {key: list(v) or None if type(v) is tuple else v for key, v in context.params.items()}
    settings = {key: given[key] for key in given if key not in ("source", "as_json", *others)}
    return settings | {"read": read_settings(given["read"])}
