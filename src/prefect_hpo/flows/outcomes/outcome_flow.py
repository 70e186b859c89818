"""The flow that searches a registered model's inputs."""

from typing import Any

from prefect import flow

from prefect_hpo.flows.outcomes.outcome_plan import OutcomePlan
from prefect_hpo.flows.recovery.unfinished import continued_if_retried
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.session import Session
from prefect_hpo.flows.strategy_flows import (
    require_threads,
    run_for_caller,
    run_name,
    search_in_flow,
)
from prefect_hpo.study.outcome import load_outcome


@flow(name="hpo-outcome", flow_run_name=run_name, persist_result=False, validate_parameters=False)
def outcome(study: Any) -> SearchResult:
    """Find good and different inputs of a model. `study` is an outcome file, or its contents."""
    require_threads()
    if isinstance(study, Session):
        return run_for_caller(study)
    return search_in_flow(continued_if_retried(OutcomePlan(load_outcome(study))))
