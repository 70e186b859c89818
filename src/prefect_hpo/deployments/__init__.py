"""Prefect around a search: schedules, deployments, events, status and the embedded servers."""

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()
