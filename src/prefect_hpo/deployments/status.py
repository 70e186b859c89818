"""A study's status: its champion, its latest runs, and whether it is being kept current."""

import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.tags import Tag
from prefect_hpo.deployments import flow_runs
from prefect_hpo.deployments.schedules import next_due, next_scheduled_run
from prefect_hpo.deployments.servers.prefect_server import configured_api_url
from prefect_hpo.engine.dead_runs import close_dead_runs
from prefect_hpo.registry.gate import MANUAL
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.registry.watching import DEGRADED_STATES
from prefect_hpo.study.schema import Schedule
from prefect_hpo.tracking.history import recent_attempts
from prefect_hpo.tracking.store import connect, own_mlflow_settings, public_uri
from prefect_hpo.tracking.study_lock import is_under_way

RUNS_READ = 500
RUNS_SHOWN = 10
HOLDS_UNTIL_STALE = 2
GRACE = timedelta(minutes=15)
_BAD_ENDS = {"failed": "failed", "died": "died", "stopped": "was stopped"}


@dataclass(frozen=True)
class StudyRun:
    """One run of a study. `state` is `finished`, `running`, `failed`, `stopped` or `died`."""

    run_id: str
    started: datetime
    ended: datetime | None
    state: str
    decision: str | None
    reason: str | None
    version: int | None
    rows: int | None
    metric: str | None
    holdout_score: float | None
    suspect: bool = False


@dataclass(frozen=True)
class Status:
    """What `status` gives. `last_checked` is when a run that read the data last ended.

    `health` is the champion's state at its last check, if it has had one.
    """

    name: str
    tracking_uri: str
    champion_version: int | None
    champion_age_seconds: float | None
    pinned: bool
    health: str | None
    health_reason: str | None
    holds_in_a_row: int
    under_way: bool
    last_checked: datetime | None
    stale: bool
    stale_reason: str | None
    next_run: datetime | None
    schedule_note: str | None
    runs: list[StudyRun]

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=datetime.isoformat)


@own_mlflow_settings()
def status(name: str) -> Status:
    """A study's champion, its latest runs, whether it is stale, and its next run.

    It is read from MLflow, and from Prefect only if a server is configured or already running.
    """
    client, now = connect(), datetime.now(UTC)
    with suppress(MlflowException):  # The caller may only be allowed to read.
        close_dead_runs(client, name, flow_runs.close if configured_api_url() else None)
    registry = Registry(client, name)
    records, model = recent_attempts(client, name, RUNS_READ), registry.model()
    next_run, note, is_deployed = next_scheduled_run(name)
    if not (records or model or is_deployed):
        raise _unknown_study(client, name)
    # Skipped runs may be newer than the search that holds the lock.
    searches = [run for run in records if run.data.tags[Tag.KIND] == "table"]
    under_way = is_under_way(client, name)
    live = searches[0] if searches and under_way else None
    runs = [_study_run(run, run is live) for run in records]
    champion = registry.aliased(CHAMPION)
    number = None if champion is None else int(champion.version)
    age = None if champion is None else now.timestamp() - champion.creation_timestamp / 1000
    checked = next((run.ended for run in runs if run.state == "finished" and run.rows), None)
    tags, holds = champion.tags if champion else {}, _holds(runs, number)
    health = tags.get(Tag.HEALTH)
    health_reason = health and tags.get(Tag.HEALTH_REASON)
    why_stale = _why_stale(runs, _schedule(records), checked, now)
    if health in DEGRADED_STATES:
        why_stale = " ".join(filter(None, [health_reason, why_stale]))
    why_stale = why_stale or _piled_up(holds)
    return Status(
        name=name,
        tracking_uri=public_uri(client),
        champion_version=number,
        champion_age_seconds=age,
        pinned=Tag.PINNED in tags,
        health=health,
        health_reason=health_reason,
        holds_in_a_row=len(holds),
        under_way=under_way,
        last_checked=checked,
        stale=why_stale is not None,
        stale_reason=why_stale,
        next_run=next_run,
        schedule_note=note,
        runs=runs[:RUNS_SHOWN],
    )


def _unknown_study(client: MlflowClient, name: str) -> InputError:
    names = [each.name for each in client.search_registered_models()]
    if names:
        return unknown("study", name, names)
    return InputError(f"No study named {name!r} has run in {public_uri(client)}. Run `tune` first.")


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _study_run(run: Run, is_live: bool) -> StudyRun:
    tags, params = run.data.tags, run.data.params
    ends = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "stopped"}
    ends = {} if Tag.DIED in tags else ends
    version, rows = tags.get(Tag.VERSION), params.get("data.rows") or tags.get(Tag.ROWS)
    return StudyRun(
        run_id=run.info.run_id,
        started=_moment(run.info.start_time),
        ended=_moment(run.info.end_time) if run.info.end_time else None,
        state=ends.get(run.info.status, "running" if is_live else "died"),
        decision=tags.get(Tag.DECISION),
        reason=tags.get(Tag.REASON),
        version=int(version) if version else None,
        rows=int(rows) if rows else None,
        metric=params.get("metric"),
        holdout_score=run.data.metrics.get("holdout_score"),
        suspect=Tag.SUSPECT in tags,
    )


def _holds(runs: list[StudyRun], champion: int | None) -> list[StudyRun]:
    """The holds since another decision, or since a held version that someone promoted."""
    decided = (run for run in runs if run.version is not None or run.decision == "held")
    return list(
        takewhile(
            lambda run: run.decision == "held" and (run.version or math.inf) > (champion or 0),
            decided,
        )
    )


def _piled_up(holds: list[StudyRun]) -> str | None:
    """A study that asks for every version to be held is not stale for that."""
    unasked = list(
        takewhile(lambda run: run.suspect or not str(run.reason).startswith(MANUAL), holds)
    )
    if len(unasked) < HOLDS_UNTIL_STALE:
        return None
    return f"The last {len(unasked)} runs were held. {unasked[0].reason}"


def _schedule(records: list[Run]) -> Schedule | None:
    """The study's schedule at its last finished run."""
    finished = (run for run in records if run.info.status == "FINISHED")
    text = next((run.data.tags.get(Tag.SCHEDULE) for run in finished), None)
    return Schedule.model_validate_json(text) if text else None


def _why_stale(
    runs: list[StudyRun], schedule: Schedule | None, checked: datetime | None, now: datetime
) -> str | None:
    ended = (run for run in runs if run.state != "running" and (run.rows or not run.decision))
    if (last := next(ended, None)) and last.state in _BAD_ENDS:
        return f"The last run {_BAD_ENDS[last.state]}. {last.reason or ''}".strip()
    if schedule is None or checked is None:
        return None
    since = max([checked, *(run.started for run in runs if run.state == "running")])
    try:
        due = next_due(schedule, since)
    except (ValueError, LookupError):
        return "The study's schedule is not valid, so nothing can run it."
    if now > due + GRACE:
        return f"A run was due at {due:%Y-%m-%d %H:%M} UTC, and none has checked the data since."
    return None
