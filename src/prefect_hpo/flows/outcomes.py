"""The flow that searches a registered model's inputs. It is `prefect_hpo.flows.outcome`."""

from typing import Any

from prefect import flow

from prefect_hpo.engine.entry import run_study
from prefect_hpo.engine.session import Request
from prefect_hpo.flows.orchestrator import InThisFlow, require_threads
from prefect_hpo.report.results import SearchResult
from prefect_hpo.study.outcome import load_outcome


@flow(name="hpo-outcome", persist_result=False, validate_parameters=False)
def outcome(study: Any) -> SearchResult:
    """Find good and different inputs of a model. `study` is an outcome file, or its contents."""
    require_threads()
    return run_study(load_outcome(study), Request(InThisFlow()))
