"""What a reviewer sees of a search: cautions, Markdown for the run pages, and the HTML report."""

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()
