"""Reads configurations that were scored elsewhere: in a CSV file, by Optuna or in MLflow."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Run

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.problem import Precedent
from prefect_hpo.core.space import Choice, Dimension, Space
from prefect_hpo.core.tags import Tag
from prefect_hpo.data.reading import read_table
from prefect_hpo.data.tables.fetching import Address, database_url
from prefect_hpo.study.sources import Direction, PrecedentSource
from prefect_hpo.tracking.store import all_runs

OWN_METRICS: dict[str, Direction] = {"score": "maximize", "value": "minimize"}
# How Optuna's `trials_dataframe` and MLflow's `search_runs` head a parameter's column.
COLUMN_PREFIXES = ("params_", "params.", "")


class _Row(NamedTuple):
    """A result as it was found. Scores compare only within one `group`."""

    params: Mapping[str, Any]
    score: float
    direction: Direction
    group: str = ""


def load_precedents(
    source: PrecedentSource, space: Space, *, folder: str, client: Callable[[], MlflowClient]
) -> list[Precedent]:
    """Each finished result with a finite score, at its nearest configuration in `space`."""
    try:
        if source.csv:
            rows = _csv_rows(source, space, folder)
        elif source.optuna:
            rows = _optuna_rows(source, folder)
        else:
            rows = _mlflow_rows(source, client())
        return _precedents(rows, space, source.label)
    except InputError as error:
        # The readers are the training table's, and their remedies point at its setting.
        reason = str(error).replace("data.source", "this item")
        raise InputError(f"Precedents from {source.label}: {reason}") from None


def _precedents(rows: Iterable[_Row], space: Space, label: str) -> list[Precedent]:
    # MLflow stores an infinite metric as the largest float.
    scored = [row for row in rows if abs(row.score) < sys.float_info.max]
    if not scored:
        raise InputError("No finished result has a finite score. Check `score`, or remove it.")
    found = []
    for params, score, direction, group in scored:
        if given := {n: _typed(params[n], space.dimensions[n]) for n in space.free if n in params}:
            loss = score if direction == "minimize" else -score
            found.append(Precedent(space.adapt(given), loss, label + group))
    if not found:
        raise InputError(
            f"It shares no parameter with the search space ({', '.join(space.free)}). "
            "Give its parameters the same names, or remove it."
        )
    return found


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _typed(value: Any, dimension: Dimension) -> Any:
    """The dimension's own value for one that may have been turned into text."""
    if not isinstance(dimension, Choice):
        return _number(value)
    if dimension.contains(value):
        return value
    pairs = list(zip(dimension.values, dimension.options, strict=True))
    spelled = [own for own, option in pairs if str(value) in (str(own), str(option))]
    alike = [
        own
        for own in dimension.values
        if _number(own) == _number(value) or str(own).lower() == str(value).lower()
    ]
    return next(iter(spelled + alike), value)


def _csv_rows(source: PrecedentSource, space: Space, folder: str) -> list[_Row]:
    assert source.csv and source.direction
    headings = {prefix + name: name for prefix in COLUMN_PREFIXES for name in space.free}
    choices = [h for h, name in headings.items() if isinstance(space.dimensions[name], Choice)]
    table = read_table(source.csv, folder=folder, as_text=choices)
    if source.score not in table:
        raise unknown("score column", source.score, table.columns)
    columns = [heading for heading in headings if heading in table]
    rows = []
    for cells in table.astype(object).where(table.notna(), None).to_dict("records"):
        # pandas writes None as an empty cell. Where None is no choice, it counts as missing.
        params = {headings[column]: cells[column] for column in columns}
        rows.append(_Row(params, _number(cells[source.score]), source.direction))
    return rows


def _optuna_rows(source: PrecedentSource, folder: str) -> list[_Row]:
    import optuna

    address = Address(str(source.storage), None)

    def read() -> list[_Row]:
        url = database_url(address.expanded, Path(folder).expanduser().absolute())
        storage = optuna.storages.RDBStorage(
            url.render_as_string(hide_password=False), skip_table_creation=True
        )
        try:
            names = optuna.get_all_study_names(storage)
            if source.optuna not in names:
                raise unknown("study", source.optuna, names)
            study = optuna.load_study(study_name=source.optuna, storage=storage)
            index = _objective(source, study.metric_names or [], len(study.directions))
            maximises = study.directions[index] == optuna.study.StudyDirection.MAXIMIZE
            direction = _agreed(source, "maximize" if maximises else "minimize")
            trials = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
            return [_Row(trial.params, trial.values[index], direction) for trial in trials]
        finally:
            storage.remove_session()
            storage.engine.dispose()

    return address.guard(read, "Cannot read the study. Check `storage`")


def _objective(source: PrecedentSource, names: list[str], count: int) -> int:
    known = [*map(str, range(count)), *names]
    if source.score is None and count > 1:
        raise InputError(f"It has several objectives. Set `score` to one of: {', '.join(known)}.")
    if source.score is not None and source.score not in known:
        raise unknown("objective in `score`:", source.score, known)
    return known.index(source.score or "0") % count


def _agreed(source: PrecedentSource, recorded: Direction) -> Direction:
    if source.direction not in (None, recorded):
        raise InputError(f"Its recorded direction is {recorded}. Remove `direction`.")
    return recorded


def _mlflow_rows(source: PrecedentSource, client: MlflowClient) -> list[_Row]:
    def read() -> list[Run]:
        experiment = client.get_experiment_by_name(str(source.mlflow))
        if experiment is None or experiment.lifecycle_stage != "active":
            known = [each.name for each in client.search_experiments()]
            raise unknown("experiment", source.mlflow, known)
        return list(all_runs(client, experiment.experiment_id, "attributes.status = 'FINISHED'"))

    runs = Address(str(client.tracking_uri), None).guard(read, "Cannot read it from MLflow")[::-1]
    own = [run for run in runs if run.data.tags.get(Tag.STATE) == "complete"]
    rows = [
        _Row(_params(run), run.data.metrics[key], _agreed(source, direction), _search(run))
        for run in own
        for key, direction in OWN_METRICS.items()
        if key in run.data.metrics and source.score in (None, key)
    ]
    if rows or not runs:
        return rows
    runs = [run for run in runs if run.data.tags.get(Tag.STATE, "complete") == "complete"]
    metrics = sorted({key for run in runs for key in run.data.metrics})
    if source.score is not None and source.score not in metrics:
        raise unknown("metric", source.score, metrics)
    if source.score is None or source.direction is None:
        raise InputError(
            "MLflow does not record which metric is the score, or which way is better. Set `score` "
            f"({', '.join(metrics) or 'it has no metrics'}) and `direction` (minimize or maximize)."
        )
    return [
        _Row(_params(run), run.data.metrics[source.score], source.direction, _search(run))
        for run in runs
        if source.score in run.data.metrics
    ]


def _params(run: Run) -> Mapping[str, Any]:
    exact = run.data.tags.get(Tag.PARAMS)
    return dict(json.loads(exact) if exact else run.data.params)


def _search(run: Run) -> str:
    """The search that a trial belongs to, since each may have had other data and metric."""
    parent = run.data.tags.get(Tag.PARENT)
    return f", search {parent}" if parent and Tag.STATE in run.data.tags else ""
