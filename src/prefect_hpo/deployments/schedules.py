"""A study's schedule in Prefect's terms."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.study.schema import Schedule

FLOW_NAME = "hpo-retune"
# A Monday's midnight. Counting from each start of `serve` would let restarts put runs off for ever.
_ANCHOR = datetime(2024, 1, 1)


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
    """By the server's own calendar code, so that the two agree."""
    from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule

    kind = IntervalSchedule if schedule.cron is None else CronSchedule
    dates = kind(**schedule_fields(schedule)).get_dates(1, after + timedelta(seconds=1))
    with ThreadPoolExecutor(1) as aside:  # The caller's thread may have a loop, as in a notebook.
        due = aside.submit(asyncio.run, dates).result()[0]
    return datetime.fromtimestamp(due.timestamp(), UTC)


def check_schedule(schedule: Schedule) -> None:
    if schedule.timezone and schedule.timezone not in (zones := available_timezones()):
        raise unknown("schedule.timezone", schedule.timezone, sorted(zones))
    if schedule.interval is not None and not 1 <= schedule.interval <= 366 * 86_400:
        raise InputError("schedule.interval must lie between 1s and 366d.")
    try:
        next_due(schedule, datetime.now(UTC))
    except ValueError:
        raise InputError(
            f"schedule.cron {schedule.cron!r} is not a cron expression that ever fires. Give "
            'minute, hour, day, month and weekday, as in "0 3 * * *".'
        ) from None
