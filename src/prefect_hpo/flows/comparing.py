"""The flow that compares strategies. Each of its searches is a subflow."""

from collections.abc import Sequence
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from prefect_hpo.deployments.servers.prefect_server import wait_for_api
from prefect_hpo.engine.comparing import Contest
from prefect_hpo.engine.session import Request
from prefect_hpo.flows.orchestrator import InOwnFlow
from prefect_hpo.report.comparison import Comparison
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.store import own_mlflow_settings


def compare_strategies(
    study: SearchSettings, strategies: Sequence[Any], seeds: int, shows_progress: bool
) -> Comparison:
    """Check every strategy against the study, and then run the flow."""
    contest = Contest(study, strategies, seeds, Request(InOwnFlow(), shows_progress))

    @flow(name="hpo-compare", persist_result=False)
    def compare() -> Comparison:
        comparison = contest.run()
        create_markdown_artifact(comparison.as_markdown(), description="Strategies compared")
        return comparison

    with own_mlflow_settings():
        contest.check()
        wait_for_api()
        return compare()
