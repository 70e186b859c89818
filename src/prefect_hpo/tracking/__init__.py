"""The journal, and the MLflow runs written from it."""

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()
