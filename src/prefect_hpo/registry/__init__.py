"""Model packaging, the promotion gate and aliases."""

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()
