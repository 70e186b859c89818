"""The one way in: every kind of search, new or resumed, is run by `run_study`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import cast

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.tags import Tag
from prefect_hpo.core.text import escape
from prefect_hpo.data.tables.fetching import redact
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.orchestrator import Orchestrator
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.planning import kind_of, make_plan
from prefect_hpo.engine.searching import Searcher
from prefect_hpo.engine.session import Request, new_search_id, open_session
from prefect_hpo.engine.unfinished import retried_search
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.report.results import SearchResult, SkippedResult, TuneResult
from prefect_hpo.study.schema import SearchSettings, Study
from prefect_hpo.tracking.history import recent_attempts, record_attempt, schedule_tag
from prefect_hpo.tracking.store import own_mlflow_settings, public_uri
from prefect_hpo.tracking.study_lock import study_lock

LONGEST_REASON = 2000
RUNS_LOOKED_AT = 100


def run_study(study: SearchSettings, request: Request) -> SearchResult:
    """Plan a study, search, and finish with its winner.

    A study with a champion first waits for its lock, so that the table and the history that it
    reads are fresh, and its end is announced.
    """

    @cache
    def say_waiting() -> None:
        print(f"Waiting for another run of {study.name} to end.", file=sys.stderr, flush=True)

    with own_mlflow_settings():
        if request.inner or not study.has_champion:
            return _plan_and_search(study, request, [])
        with (
            reporting_failure(study.name, request) as search_ids,
            study_lock(
                study.name, request.client, say_waiting, yields=request.if_changed
            ) as is_ours,
        ):
            if is_ours:
                result = _plan_and_search(study, request, search_ids)
            else:
                reason = "Another run is already waiting, and will read newer data."
                result = _skip(cast(Study, study), request, reason)
    request.orchestrator.announce(cast(TuneResult, result))
    return result


def _plan_and_search(
    study: SearchSettings, request: Request, search_ids: list[str]
) -> SearchResult:
    began, orchestrator = time.monotonic(), request.orchestrator
    inputs = Inputs(study, request.client, orchestrator.secret)
    plan = request.plan or make_plan(inputs)
    reason = kind_of(study).reason_to_skip(plan, inputs) if request.if_changed else None
    if reason:
        return _skip(cast(Study, study), request, reason, plan, time.monotonic() - began)
    if request.plan is None:
        earlier = retried_search(plan, request.client(), orchestrator.flow_run(), orchestrator.warn)
        if earlier is not None:
            plan, request = earlier.continued_by(plan), replace(request, earlier=earlier)
    search_ids.append(new_search_id(request))
    plan = _with_nested_scores(plan, inputs, request)
    with open_session(plan, request, search_ids[-1]) as session:
        return orchestrator.run_search(Searcher(session))


def _with_nested_scores(plan: Plan, inputs: Inputs, request: Request) -> Plan:
    """The plan with the holdout score of each inner search, if it has any that have not run."""
    if "nested_scores" in plan.inputs:
        return plan
    plans = [make_plan(each) for each in kind_of(plan.study).inner_searches(plan, inputs)]
    if not plans:
        return plan

    def search_each(orchestrator: Orchestrator) -> list[float]:
        inner = Request(orchestrator, request.shows_progress, inner=True, client=request.client)
        results = (run_study(each.study, replace(inner, plan=each)) for each in plans)
        return [cast(float, cast(TuneResult, result).holdout_score) for result in results]

    scores = request.orchestrator.run_nested(search_each)
    return replace(plan, inputs={**plan.inputs, "nested_scores": scores})


def _skip(
    study: Study, request: Request, reason: str, plan: Plan | None = None, seconds: float = 0.0
) -> SkippedResult:
    client, data = request.client(), plan and plan.data
    tags = {
        **_ending(request, reason),
        Tag.DECISION: "skipped",
        # A run that read nothing shows that the schedule fires, not that the model is current.
        Tag.ROWS: data and data.rows,
        **schedule_tag(study),
    }
    champion = Registry(client, study.name).aliased(CHAMPION)
    flow_run = request.orchestrator.flow_run()
    return SkippedResult(
        name=study.name,
        strategy=plan and plan.strategy_name,
        metric=plan and plan.metric,
        task=data and data.task,
        rows=data and data.rows,
        run_id=record_attempt(client, study.name, "skipped", "FINISHED", tags),
        flow_run_id=flow_run.id if flow_run else None,
        tracking_uri=public_uri(client),
        seconds=seconds,
        champion_version=None if champion is None else int(champion.version),
        reason=reason,
    )


def _ending(request: Request, reason: str) -> dict[str, object]:
    flow_run = request.orchestrator.flow_run()
    return {Tag.REASON: reason, Tag.FLOW_RUN: flow_run and flow_run.id, Tag.NOTE: escape(reason)}


@contextmanager
def reporting_failure(name: str, request: Request) -> Iterator[list[str]]:
    """Announce a failure, and note it in MLflow. The caller adds its search's id, if one begins."""
    search_ids: list[str] = []
    try:
        yield search_ids
    except Exception as error:
        is_worded = isinstance(error, InputError | SearchError)
        cause = str(error) if is_worded else f"{type(error).__name__}: {redact(str(error), [])}"
        reason = cause[:LONGEST_REASON]
        with suppress(Exception):
            request.orchestrator.announce_failure(name, reason, has_searched=bool(search_ids))
        with suppress(Exception), own_mlflow_settings():  # MLflow may be what failed.
            _record_failure(name, request, reason, search_ids)
        raise


def _record_failure(name: str, request: Request, reason: str, search_ids: list[str]) -> None:
    is_unwatched = request.unattended or request.if_changed
    if not (is_unwatched or search_ids) or request.client().seems_down:
        return
    client = request.client()
    for run in recent_attempts(client, name, RUNS_LOOKED_AT):
        if run.data.tags.get(Tag.SEARCH) in search_ids:
            client.set_tag(run.info.run_id, Tag.REASON, reason)
            return
    if is_unwatched:
        record_attempt(client, name, "failed", "FAILED", _ending(request, reason))
