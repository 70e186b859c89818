"""A search from its study to the gate's verdict, with no Prefect. `entry.run_study` is the door."""

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()
