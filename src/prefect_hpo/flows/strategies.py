"""The flows of each strategy, of outcomes and of comparisons, and `tune_with`."""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from prefect import Flow, flow
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext

from prefect_hpo.core.errors import InputError
from prefect_hpo.deployments.servers.prefect_server import wait_for_api
from prefect_hpo.engine.comparing import Contest
from prefect_hpo.engine.entry import run_study
from prefect_hpo.engine.orchestrator import Loop
from prefect_hpo.engine.searching import Request
from prefect_hpo.flows.orchestrator import InOwnFlow, InThisFlow, flow_name, require_threads
from prefect_hpo.hpo_strategies.catalog import find, split_spec
from prefect_hpo.report.comparison import Comparison
from prefect_hpo.report.results import SearchResult, TuneResult
from prefect_hpo.study.loading import load_study
from prefect_hpo.study.outcome import load_outcome
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.store import own_mlflow_settings


@cache
def strategy_flow(name: str) -> Flow[..., SearchResult]:
    """The flow `prefect_hpo.flows.<name>`. The study's options stay if it names this strategy."""

    def search(study: Any) -> SearchResult:
        require_threads()
        loaded = load_study(study)
        if loaded.strategy is None or split_spec(loaded.strategy)[0] != name:
            loaded = loaded.model_copy(update={"strategy": name})
        return run_study(loaded, Request(InThisFlow(), unattended=True))

    # These make `prefect_hpo.flows.<name>` the flow's entry point in a deployment.
    search.__name__ = search.__qualname__ = name
    search.__module__ = "prefect_hpo.flows"
    return flow(
        name=flow_name(name),
        description=f"{find(name).summary}. `study` is a study file's path, or its contents.",
        persist_result=False,
        validate_parameters=False,
    )(search)


def tune_with(loop: Loop, study: Any, **options: Any) -> TuneResult:
    """`tune` within the calling flow, with `loop(search, pool)` in place of the built-in loop.

    The loop calls the tasks in `prefect_hpo.tasks`, and any of its own. What it returns is the
    upstream of the final fit. `study` and `options` are as for `tune`.
    """
    if FlowRunContext.get() is None:
        raise InputError("tune_with runs inside a flow. Call it from one, or use tune.")
    require_threads()
    return cast(TuneResult, run_study(load_study(study, **options), Request(InThisFlow(loop))))


@flow(name="hpo-outcome", persist_result=False, validate_parameters=False)
def outcome(study: Any) -> SearchResult:
    """Find good and different inputs of a model. `study` is an outcome file, or its contents."""
    require_threads()
    return run_study(load_outcome(study), Request(InThisFlow()))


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
