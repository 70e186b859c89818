"""The flow that watches a champion. It is `prefect_hpo.flows.check`."""

from typing import Any, cast

from prefect_hpo.deployments.schedules import CHECK_FLOW_NAME
from prefect_hpo.flows.scheduled import as_flow, completed, study_source
from prefect_hpo.report.results import TuneResult
from prefect_hpo.study.loading import load_study


def _check(study: str, retune: bool | None = None) -> Any:
    """Score the champion on the study's new rows, and roll it back if it is clearly beaten.

    Args:
        study: A study file's path on the worker, or its text.
        retune: Whether a degraded champion starts a retune, in place of the study's `check.retune`.
    """
    # Prefect loads a flow in several processes, of which one runs it.
    from prefect_hpo.deployments import flow_runs
    from prefect_hpo.engine.entry import run_study
    from prefect_hpo.engine.searching import Request
    from prefect_hpo.engine.watch import check_study
    from prefect_hpo.flows.orchestrator import InThisFlow
    from prefect_hpo.registry.versions import CHAMPION, Registry
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    loaded, run = load_study(study_source(study)), flow_runs.current()
    with own_mlflow_settings():
        client = connect()
        if Registry(client, loaded.name).aliased(CHAMPION) is None:
            return completed(loaded.name, "There is no champion to check yet.", None, "Skipped")
        result = check_study(
            client, loaded, flow_runs.load_secret, rolls_back=True, flow_run=run.id if run else None
        )
    if result.degraded:
        flow_runs.announce_health(result.name, result, result.restored_version)
        if (loaded.check and loaded.check.retune) if retune is None else retune:
            request = Request(InThisFlow(), if_changed=True, unattended=True)
            result = result.followed_by(cast(TuneResult, run_study(loaded, request)))
    state = "Degraded" if result.degraded else "Completed"
    then = f" The retune that followed was {result.retune.decision}." if result.retune else ""
    return completed(result.name, f"{result.state}: {result.reason}{then}", result, state)


check = as_flow(_check, CHECK_FLOW_NAME)
