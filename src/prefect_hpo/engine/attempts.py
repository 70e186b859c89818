"""Records the runs that end without a search: skipped, held or failed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.tags import Tag
from prefect_hpo.core.text import escape
from prefect_hpo.data.tables.fetching import redact
from prefect_hpo.engine.kinds.table_plan import TablePlan
from prefect_hpo.engine.searching import Request
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.report.results import SkippedResult
from prefect_hpo.study.schema import Study
from prefect_hpo.tracking.history import recent_attempts, record_attempt, schedule_tag
from prefect_hpo.tracking.store import own_mlflow_settings, public_uri

LONGEST_REASON = 2000
RUNS_LOOKED_AT = 100


def without_search(
    study: Study,
    request: Request,
    reason: str,
    plan: TablePlan | None = None,
    seconds: float = 0.0,
    findings: Sequence[str] = (),
) -> SkippedResult:
    """The result of a run that is skipped or, with `findings` against its table, held."""
    decision, health = "held" if findings else "skipped", plan.review.health if plan else None
    client, data = request.client(), plan and plan.data
    tags = {
        **_ending(request, reason),
        Tag.DECISION: decision,
        Tag.SUSPECT: "true" if findings else None,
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
        run_id=record_attempt(client, study.name, decision, "FINISHED", tags),
        flow_run_id=flow_run.id if flow_run else None,
        tracking_uri=public_uri(client),
        seconds=seconds,
        champion_version=None if champion is None else int(champion.version),
        reason=reason,
        decision=decision,
        suspect=list(findings),
        health=asdict(health) if health else None,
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
    if not (request.is_scheduled or search_ids) or request.client().seems_down:
        return
    client = request.client()
    for run in recent_attempts(client, name, RUNS_LOOKED_AT):
        if run.data.tags.get(Tag.SEARCH) in search_ids:
            client.set_tag(run.info.run_id, Tag.REASON, reason)
            return
    if request.is_scheduled:
        record_attempt(client, name, "failed", "FAILED", _ending(request, reason))
