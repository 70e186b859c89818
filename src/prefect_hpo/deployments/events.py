"""Tells Prefect how a study's run ended, so that an automation can tell someone."""

from typing import Any

from prefect.events import emit_event
from prefect.runtime import flow_run

from prefect_hpo.deployments.servers.prefect_server import has_lasting_server, wait_for_api
from prefect_hpo.report.results import TuneResult

PREFIX = "prefect-hpo.study"
_REPORTED = (
    *("decision", "reason", "version", "champion_version", "metric", "holdout_score"),
    *("champion_score", "rows", "run_id", "flow_run_id", "tracking_uri"),
)


def announce(result: TuneResult) -> None:
    """Emit `promoted`, `rejected`, `held` or `skipped`; `finished` if nothing is registered."""
    ending = "promoted" if result.promoted else result.decision or "finished"
    payload = {key: getattr(result, key) for key in _REPORTED}
    _emit(ending, result.name, payload, has_searched=result.decision != "skipped")


def announce_failure(name: str, reason: str, *, has_searched: bool) -> None:
    """Emit `failed`."""
    payload = {"reason": reason, "flow_run_id": flow_run.get_id()}
    _emit("failed", name, payload, has_searched=has_searched)


def _emit(ending: str, name: str, payload: dict[str, Any], *, has_searched: bool) -> None:
    # A server that is starting for this command alone has no automations to wait for.
    if has_searched or flow_run.get_id() or has_lasting_server():
        wait_for_api()
        resource = {"prefect.resource.id": f"{PREFIX}.{name}", "prefect.resource.name": name}
        emit_event(f"{PREFIX}.{ending}", resource, payload={"name": name, **payload})
