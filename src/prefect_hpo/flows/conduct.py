"""One run of a table study: wait for its turn, search or skip, and say how it ended."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import cast

from prefect.runtime import flow_run

from prefect_hpo.data.tables.credentials import redact
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.plans.table_plan import TablePlan
from prefect_hpo.flows.recovery.unfinished import continued_if_retried
from prefect_hpo.flows.results import SearchResult, SkippedResult, TuneResult
from prefect_hpo.flows.scheduling.changes import reason_to_skip
from prefect_hpo.flows.scheduling.events import announce, announce_failure
from prefect_hpo.flows.servers.prefect_server import has_lasting_server, wait_for_api
from prefect_hpo.flows.servers.recording import abandoned_flow_runs
from prefect_hpo.flows.strategy_flows import make_plan
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.study.errors import InputError, SearchError
from prefect_hpo.study.schema import Study
from prefect_hpo.study.text import escape
from prefect_hpo.tracking.attempts import recent_attempts, record_attempt, schedule_tag
from prefect_hpo.tracking.outages import seems_down
from prefect_hpo.tracking.store import connect, public_uri
from prefect_hpo.tracking.turns import own_turn

LONGEST_REASON = 2000
RUNS_LOOKED_AT = 100


def conduct(
    study: Study,
    search: Callable[[Plan], SearchResult],
    *,
    if_changed: bool = False,
    unattended: bool = False,
    resumed: Plan | None = None,
) -> TuneResult:
    """The table and the history are read only once the turn has come, so both are fresh."""

    @cache
    def say_waiting() -> None:
        print(f"Waiting for another run of {study.name} to end.", file=sys.stderr, flush=True)

    with (
        reporting_failure(study.name, records=unattended or if_changed) as search_ids,
        own_turn(study.name, say_waiting, yields=if_changed) as has_turn,
    ):
        if not has_turn:
            result = _skip(study, "Another run is already waiting, and will read newer data.")
        elif resumed is not None:
            search_ids.append(resumed.search_id)
            result = cast(TuneResult, search(resumed))
        elif (reason := _unchanged(plan := _plan(study), if_changed)) is not None:
            result = _skip(study, reason, plan)
        else:
            search_ids.append((chosen := continued_if_retried(plan)).search_id)
            result = cast(TuneResult, search(chosen))
    if result.flow_run_id in abandoned_flow_runs:
        return result
    if result.decision != "skipped" or _is_worth_telling():
        wait_for_api()
        announce(result)
    return result


def _is_worth_telling() -> bool:
    """A server that is starting for this command alone has no automations to wait for."""
    return flow_run.get_id() is not None or has_lasting_server()


def _plan(study: Study) -> TablePlan:
    return cast(TablePlan, make_plan(study))


def _unchanged(plan: TablePlan, if_changed: bool) -> str | None:
    if not (if_changed and plan.history):
        return None
    if plan.study.registers and Registry(plan.client, plan.study.name).model() is None:
        return None  # Someone deleted what the last search made.
    return reason_to_skip(plan.client, plan.history[0], plan.digest, plan.table.row_hashes)


def _skip(study: Study, reason: str, plan: TablePlan | None = None) -> TuneResult:
    client = connect()
    tags = {
        **_ending(reason),
        "hpo.decision": "skipped",
        # A run that read nothing shows that the schedule fires, not that the model is current.
        "hpo.rows": plan and len(plan.table.dataset),
        **schedule_tag(study),
    }
    champion = Registry(client, study.name).aliased(CHAMPION)
    return SkippedResult(
        name=study.name,
        strategy=plan and plan.strategy_name,
        metric=plan and plan.metric_name,
        task=plan and plan.table.dataset.target.task,
        rows=plan and len(plan.table.dataset),
        run_id=record_attempt(client, study.name, "skipped", "FINISHED", tags),
        flow_run_id=flow_run.get_id(),
        tracking_uri=public_uri(client),
        seconds=time.time() - plan.created if plan else 0.0,
        champion_version=None if champion is None else int(champion.version),
        reason=reason,
    )


def _ending(reason: str) -> dict[str, object]:
    return {
        "hpo.reason": reason,
        "hpo.flow_run_id": flow_run.get_id(),
        "mlflow.note.content": escape(reason),
    }


@contextmanager
def reporting_failure(name: str, *, records: bool) -> Iterator[list[str]]:
    """The caller adds its search's id. With `records`, an earlier failure gets an MLflow run."""
    search_ids: list[str] = []
    try:
        yield search_ids
    except Exception as error:
        is_worded = isinstance(error, InputError | SearchError)
        cause = str(error) if is_worded else f"{type(error).__name__}: {redact(str(error), [])}"
        reason = cause[:LONGEST_REASON]
        if search_ids or _is_worth_telling():
            with suppress(Exception):
                wait_for_api()
                announce_failure(name, reason, flow_run.get_id())
        with suppress(Exception):  # MLflow may be what failed.
            if (records or search_ids) and not seems_down(connect()):
                _record_failure(name, reason, search_ids, records)
        raise


def _record_failure(name: str, reason: str, search_ids: list[str], creates: bool) -> None:
    client = connect()
    for run in recent_attempts(client, name, RUNS_LOOKED_AT):
        if run.data.tags.get("hpo.search") in search_ids:
            client.set_tag(run.info.run_id, "hpo.reason", reason)
            return
    if creates:
        record_attempt(client, name, "failed", "FAILED", _ending(reason))
