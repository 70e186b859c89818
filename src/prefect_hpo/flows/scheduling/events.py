"""Tells Prefect how a study's run ended, so that an automation can tell someone."""

from typing import Any

from prefect.events import emit_event

from prefect_hpo.flows.results import TuneResult

PREFIX = "prefect-hpo.study"
_REPORTED = (
    *("decision", "reason", "version", "champion_version", "metric", "holdout_score"),
    *("champion_score", "rows", "run_id", "flow_run_id", "tracking_uri"),
)


def announce(result: TuneResult) -> None:
    """`promoted`, `rejected`, `held` or `skipped`; `finished` if the study registers nothing."""
    outcome = "promoted" if result.promoted else result.decision or "finished"
    _emit(outcome, result.name, {key: getattr(result, key) for key in _REPORTED})


def announce_failure(name: str, reason: str, flow_run_id: str | None) -> None:
    _emit("failed", name, {"reason": reason, "flow_run_id": flow_run_id})


def _emit(outcome: str, name: str, payload: dict[str, Any]) -> None:
    resource = {"prefect.resource.id": f"{PREFIX}.{name}", "prefect.resource.name": name}
    emit_event(f"{PREFIX}.{outcome}", resource, payload={"name": name, **payload})
