"""A study's schedule in Prefect's terms, and when it runs next."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.home import LOOPBACK, home, is_held
from prefect_hpo.deployments.servers.embedded_server import ADDRESS_FILE, gate
from prefect_hpo.deployments.servers.prefect_server import configured_api_url
from prefect_hpo.study.schema import Schedule
from prefect_hpo.study.sources import describe

FLOW_NAME = "hpo-retune"
CHECK_FLOW_NAME = "hpo-check"
# A Monday's midnight. Counting from each start of `serve` would let restarts put runs off for ever.
_ANCHOR = datetime(2024, 1, 1)
ANSWER_SECONDS = 10
LATE = timedelta(minutes=2)


def schedule_fields(schedule: Schedule) -> dict[str, Any]:
    zone = schedule.timezone or "UTC"
    if schedule.interval is None:
        return {"cron": schedule.cron, "timezone": zone}
    return {
        "interval": timedelta(seconds=schedule.interval),
        "anchor_date": _ANCHOR.replace(tzinfo=ZoneInfo(zone)),
        "timezone": zone,
    }


def next_due(schedule: Schedule, after: datetime) -> datetime:
    """The schedule's next time, by the server's own calendar code so that the two agree."""
    from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule

    kind = IntervalSchedule if schedule.cron is None else CronSchedule
    dates = kind(**schedule_fields(schedule)).get_dates(1, after + timedelta(seconds=1))
    with ThreadPoolExecutor(1) as aside:  # The caller's thread may have a loop, as in a notebook.
        due = aside.submit(asyncio.run, dates).result()[0]
    return datetime.fromtimestamp(due.timestamp(), UTC)


def check_schedule(schedule: Schedule, key: str = "schedule") -> None:
    if schedule.timezone and schedule.timezone not in available_timezones():
        raise unknown(f"{key}.timezone", schedule.timezone, sorted(available_timezones()))
    if schedule.interval is not None and not 1 <= schedule.interval <= 366 * 86_400:
        raise InputError(f"{key}.interval must lie between 1s and 366d.")
    try:
        next_due(schedule, datetime.now(UTC))
    except ValueError:
        raise InputError(
            f"{key}.cron {schedule.cron!r} is not a cron expression that ever fires. Give "
            'minute, hour, day, month and weekday, as in "0 3 * * *".'
        ) from None


class NextRun(NamedTuple):
    at: datetime | None
    note: str | None
    is_deployed: bool = False


def next_scheduled_run(name: str) -> NextRun:
    """When Prefect runs the study next. No server is started to ask."""
    local = None if (configured := configured_api_url()) else _running_local_api()
    if (url := configured or local) is None:
        return NextRun(None, "No Prefect server is configured or running.")
    try:
        return _ask(name, local)
    except Exception as error:
        return NextRun(None, f"Prefect at {describe(url)} did not answer ({type(error).__name__}).")


def _running_local_api() -> str | None:
    folder = home("servers", "full")
    with gate(folder):
        if not (any(map(is_held, folder.glob("*.lease"))) and (folder / ADDRESS_FILE).exists()):
            return None
        return f"http://{LOOPBACK}:{json.loads((folder / ADDRESS_FILE).read_bytes())[0]}/api"


def _ask(name: str, local: str | None) -> NextRun:
    from prefect.client.orchestration import SyncPrefectClient, get_client
    from prefect.client.schemas import filters
    from prefect.client.schemas.sorting import FlowRunSort
    from prefect.exceptions import ObjectNotFound

    settings = {"timeout": ANSWER_SECONDS}
    # A proxy for the outside world cannot reach this machine's loopback.
    with (
        SyncPrefectClient(local, httpx_settings={**settings, "trust_env": False})
        if local
        else get_client(settings, sync_client=True)
    ) as client:
        try:
            deployment = client.read_deployment_by_name(f"{FLOW_NAME}/{name}")
        except ObjectNotFound:
            return NextRun(None, "It is neither served nor deployed.")
        state = {"type": {"any_": ["SCHEDULED"]}}
        where = {"deployment_id": {"any_": [deployment.id]}, "state": state}
        runs = client.read_flow_runs(
            flow_run_filter=filters.FlowRunFilter.model_validate(where),
            sort=FlowRunSort.NEXT_SCHEDULED_START_TIME_ASC,
            limit=1,
        )
    if deployment.paused:
        return NextRun(None, "Its deployment is paused, as when `serve` has stopped.", True)
    if not runs or (at := runs[0].next_scheduled_start_time) is None:
        is_new = any(schedule.active for schedule in deployment.schedules)
        why = "Prefect has yet to plan it." if is_new else "It has no schedule."
        return NextRun(None, why, True)
    note = "It is late: no worker has taken it." if at < datetime.now(UTC) - LATE else None
    return NextRun(datetime.fromtimestamp(at.timestamp(), UTC), note, True)
