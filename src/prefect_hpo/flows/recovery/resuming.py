"""`resume`: continues a search that was stopped or killed, or that could not finish."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from prefect_hpo.flows.api import run_study, search_with
from prefect_hpo.flows.recovery.beginnings import saying_how_to_resume
from prefect_hpo.flows.recovery.search_folder import SearchFolder, unsettled_folders
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.reviewing.summary import as_text
from prefect_hpo.flows.servers.prefect_server import has_lasting_server, prefect_api, wait_for_api
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.loading import is_study_file, load_function_study, load_study
from prefect_hpo.study.outcome import is_outcome, load_outcome
from prefect_hpo.study.schema import FunctionStudy, SearchSettings, Study
from prefect_hpo.training.snapshot import load_snapshot

if TYPE_CHECKING:
    from prefect_hpo.flows.plans.plan import Plan
    from prefect_hpo.flows.recovery.unfinished import EarlierSearch


def resume(
    study: Any, *, run: str | None = None, progress: bool = True, **options: Any
) -> SearchResult:
    """Continue a study's latest unfinished search, and give what `tune` or `minimize` would have.

    `study` is the study's name. On a machine without the search's snapshot, give `study` and
    `options` as they were given to `tune`, or the objective and `space=` as to `minimize`.
    `run` picks a search by the id of its MLflow run, its Prefect flow run or its folder.

    Raises `InputError` if there is nothing to resume, or if the data or the settings differ.
    """
    result = resume_study(study, run, progress, options)
    if progress:
        print(f"\n{as_text(result)}", file=sys.stderr)
    return result


def resume_study(
    source: Any, run: str | None, progress: bool, options: dict[str, Any]
) -> SearchResult:
    began, study = time.monotonic(), None
    if isinstance(source, str) and not is_study_file(source) and options.keys() <= {"cluster"}:
        name = SearchSettings.parse({"name": source, **options}, "resume").name
    else:
        is_function = callable(source) and not {"target", "data"} & options.keys()
        load = load_function_study if is_function else load_study
        study = (load_outcome if is_outcome(source, options) else load)(source, **options)
        name = study.name
    with prefect_api():
        if isinstance(found := _find(name, run), SearchFolder):
            return _start_over(found, study, progress, options.get("cluster"))
        with saying_how_to_resume(name):
            result = _continue(found, study, progress, options.get("cluster"))
    result.seconds = time.monotonic() - began
    return result


def _find(name: str, run: str | None) -> "EarlierSearch | SearchFolder":
    """A search, or else the folder of a run that was stopped before its search began."""
    from prefect_hpo.flows.recovery.remains import close_dead_flow_runs, close_dead_runs
    from prefect_hpo.flows.recovery.unfinished import earlier_searches
    from prefect_hpo.tracking.outages import seems_down
    from prefect_hpo.tracking.store import connect, public_uri

    searches = earlier_searches(client := connect(), name)
    if run is not None:
        searches = [search for search in searches if run in search.ids]
    latest = searches[0] if searches else None
    if latest is not None and not (latest.has_finished or latest.is_hopeless):
        if latest.is_alive:
            since = "" if latest.folder.is_alive else " elsewhere, or died in the last 90 s"
            raise InputError(
                f"The search of {name!r} is still running{since}. Let it finish, or stop it first."
            )
        return latest
    for folder in unsettled_folders(name) if run is None else []:
        if folder.study.exists() and folder.record.began > (latest.began if latest else 0):
            return folder
    if seems_down(client):
        reason = f"this machine has no unfinished search, and {public_uri(client)} does not answer"
    elif latest is None:
        reason = f"it has no search{f' {run!r}' if run else ''}, here or in {public_uri(client)}"
    else:
        ending = "finished" if latest.has_finished else "ended with no trial that could win"
        reason = f"{'that' if run else 'its latest'} search has {ending}"
    with suppress(Exception):
        if in_prefect := any(folder.record.flow_runs for folder in unsettled_folders(name)):
            wait_for_api()
            close_dead_flow_runs(name)
        if not seems_down(client):
            close_dead_runs(client, name, in_prefect=in_prefect or has_lasting_server())
    raise InputError(f"Nothing to resume for {name!r}: {reason}. Start a search with `tune`.")


def _start_over(
    folder: SearchFolder, study: Study | FunctionStudy | None, progress: bool, cluster: str | None
) -> SearchResult:
    with folder.held():
        try:
            begun = study or next(load_snapshot(folder.study))
            moved = begun.model_copy(update={"cluster": cluster or begun.cluster})
            result = run_study(moved, progress=progress)
        except InputError:
            folder.clear()
            raise
        folder.clear()
    return result


def _continue(
    search: "EarlierSearch",
    study: Study | FunctionStudy | None,
    progress: bool,
    cluster: str | None,
) -> SearchResult:
    plan = _plan(search, study)
    if study is not None or cluster is not None:  # The cluster may have moved, or be gone.
        plan.study = plan.study.model_copy(update={"cluster": study.cluster if study else cluster})
    if plan.kind != "table":
        return search_with(plan, progress)
    from prefect_hpo.flows.conduct import conduct

    assert isinstance(plan.study, Study)
    return conduct(plan.study, lambda plan: search_with(plan, progress), resumed=plan)


def _plan(search: "EarlierSearch", study: Study | FunctionStudy | None) -> "Plan":
    from prefect_hpo.flows.strategy_flows import make_plan
    from prefect_hpo.tracking.outages import seems_down
    from prefect_hpo.tracking.store import public_uri

    name, record, uri = search.folder.name, search.folder.record, public_uri(search.client)
    is_missing = search.run is None and not seems_down(search.client)
    if is_missing and record.run_id and record.tracking_uri != uri:
        raise InputError(
            f"The search of {name!r} is logged in {record.tracking_uri}, not in {uri}. Set "
            "MLFLOW_TRACKING_URI as it was."
        )
    if study is None:
        if not search.is_here:
            raise InputError(
                f"The snapshot of this search of {name!r} is not on this machine. Give the study "
                "again, as in `prefect-hpo resume STUDY.yaml`, and it is rebuilt."
            )
        return search.plan_from_snapshot()
    if (reason := search.why_not(plan := make_plan(study))) is not None:
        remedy = "Resume by its name alone" if search.is_here else "Give it as it was"
        raise InputError(
            f"The search of {name!r} cannot be resumed with this study, since {reason}. {remedy}, "
            "or start anew with `tune`."
        )
    return search.plan_like(plan)
