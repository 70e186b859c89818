"""Continues a search that was stopped or killed, or that could not finish."""

from contextlib import suppress
from dataclasses import replace

from prefect_hpo.core.errors import InputError
from prefect_hpo.engine.dead_runs import close_dead_flow_runs, close_dead_runs
from prefect_hpo.engine.entry import run_study
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.planning import make_plan
from prefect_hpo.engine.search_folder import SearchFolder, unsettled_folders
from prefect_hpo.engine.searching import Request
from prefect_hpo.engine.snapshot import load_snapshot, saying_how_to_resume
from prefect_hpo.engine.unfinished import EarlierSearch, earlier_searches, placed
from prefect_hpo.report.results import SearchResult
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.heartbeat import SILENCE_SECONDS
from prefect_hpo.tracking.store import own_mlflow_settings, public_uri


def resume_search(
    name: str, run: str | None, study: SearchSettings | None, cluster: str | None, request: Request
) -> SearchResult:
    """Continue the study's latest unfinished search, or the one that `run` names.

    Without the `study`, it is read from the snapshot. `cluster` replaces the one that it names.
    """
    with own_mlflow_settings(), saying_how_to_resume(name):
        searches = earlier_searches(request.client(), name)
        latest = next((each for each in searches if run is None or run in each.ids), None)
        if latest is not None and not (latest.has_finished or latest.is_hopeless):
            plan = _plan(latest, study, request)
            plan = placed(plan, cluster=cluster or plan.study.cluster)
            return run_study(plan.study, replace(request, plan=plan, earlier=latest))
        for folder in unsettled_folders(name) if run is None else []:
            if folder.study.exists() and folder.record.began > (latest.began if latest else 0):
                return _start_over(folder, study, cluster, request)
        raise _nothing_to_resume(name, run, latest, request)


def _plan(search: EarlierSearch, study: SearchSettings | None, request: Request) -> Plan:
    name, record, uri = search.folder.name, search.folder.record, public_uri(search.client)
    if search.is_alive:
        elsewhere = f" elsewhere, or died in the last {SILENCE_SECONDS:g} s"
        where = "" if search.folder.is_alive else elsewhere
        remedy = "Let it finish, or stop it first."
        raise InputError(f"The search of {name!r} is still running{where}. {remedy}")
    is_missing = search.run is None and not search.client.seems_down
    if is_missing and record.run_id and record.tracking_uri != uri:
        raise InputError(
            f"The search of {name!r} is logged in {record.tracking_uri}, not in {uri}. Set "
            "MLFLOW_TRACKING_URI as it was."
        )
    if study is None:
        if not search.has_snapshot:
            cause = "from an earlier release" if search.is_here else "not on this machine"
            raise InputError(
                f"The snapshot of this search of {name!r} is {cause}. Give the study again, as in "
                "`prefect-hpo resume STUDY.yaml`, and it is rebuilt."
            )
        return search.saved_plan()
    plan = make_plan(Inputs(study, request.client, request.orchestrator.secret))
    if reason := search.why_not(plan):
        remedy = "Resume by its name alone" if search.has_snapshot else "Give it as it was"
        raise InputError(
            f"The search of {name!r} cannot be resumed with this study, since {reason}. {remedy}, "
            "or start anew with `tune`."
        )
    return search.continued_by(plan)


def _start_over(
    folder: SearchFolder, study: SearchSettings | None, cluster: str | None, request: Request
) -> SearchResult:
    """Run a study that was stopped before its search began."""
    with folder.held():
        try:
            study = study or load_snapshot(folder.study)[0]
            moved = study.model_copy(update={"cluster": cluster or study.cluster})
            return run_study(moved, replace(request, on_begun=folder.clear))
        except InputError:
            folder.clear()
            raise


def _nothing_to_resume(
    name: str, run: str | None, latest: EarlierSearch | None, request: Request
) -> InputError:
    """The error that says why. It also closes what a search killed at its very end left open."""
    client, close = request.client(), request.orchestrator.close_flow_run
    if client.seems_down:
        reason = f"this machine has no unfinished search, and {public_uri(client)} does not answer"
    elif latest is None:
        reason = f"it has no search{f' {run!r}' if run else ''}, here or in {public_uri(client)}"
    else:
        ending = "finished" if latest.has_finished else "ended with no trial that could win"
        reason = f"{'that' if run else 'its latest'} search has {ending}"
    with suppress(Exception):
        close_dead_flow_runs(name, close)
        if not client.seems_down:
            close_dead_runs(client, name, close)
    return InputError(f"Nothing to resume for {name!r}: {reason}. Start a search with `tune`.")
