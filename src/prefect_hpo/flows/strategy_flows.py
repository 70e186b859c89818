"""A named Prefect flow for each strategy."""

from functools import cache, partial
from typing import Any

from prefect import Flow, flow
from prefect.context import FlowRunContext
from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner

from prefect_hpo.flows.plans.estimator_plan import EstimatorPlan
from prefect_hpo.flows.plans.function_plan import FunctionPlan
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.results import SearchResult, TuneResult
from prefect_hpo.flows.running import Loop, run_search, run_tasks
from prefect_hpo.flows.session import Session, open_session
from prefect_hpo.hpo_strategies.catalog import find, split_spec
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.loading import load_study
from prefect_hpo.study.outcome import Outcome
from prefect_hpo.study.schema import FunctionStudy, Study
from prefect_hpo.training.estimator_work import CrossValidation


def make_plan(study: Study | FunctionStudy) -> Plan:
    from prefect_hpo.flows.plans.gradient_plans import gradient_plan

    if isinstance(study, FunctionStudy) and isinstance(study.objective, Outcome):
        from prefect_hpo.flows.outcomes.outcome_plan import OutcomePlan

        return OutcomePlan(study)
    if (plan := gradient_plan(study)) is not None:
        return plan
    if isinstance(study, FunctionStudy):
        is_estimator = isinstance(study.objective, CrossValidation)
        return (EstimatorPlan if is_estimator else FunctionPlan)(study)
    from prefect_hpo.flows.plans.table_plan import TablePlan

    return TablePlan(study)


def search_in_flow(plan: Plan, loop: Loop = run_tasks) -> SearchResult:
    from prefect_hpo.flows.nested import add_nested_scores

    add_nested_scores(plan)
    with open_session(plan) as session:
        return run_search(session, loop)


def tune_with(loop: Loop, study: Any, **options: Any) -> TuneResult:
    """`tune` within the calling flow, with `loop(search, pool)` in place of the built-in loop.

    The loop calls the tasks in `prefect_hpo.tasks`, and any of its own. What it returns is the
    upstream of the final fit. `study` and `options` are as for `tune`.
    """
    from prefect_hpo.flows.conduct import conduct

    if FlowRunContext.get() is None:
        raise InputError("tune_with runs inside a flow. Call it from one, or use tune.")
    require_threads()
    return conduct(load_study(study, **options), partial(search_in_flow, loop=loop))


def run_for_caller(session: Session) -> SearchResult:
    try:
        session.outcome = result = run_search(session)
    except BaseException as error:
        session.outcome = error
        raise
    finally:
        if session.lost_prefect:
            raise Abort  # The one way out of a flow on which Prefect does not call its server.
    return result


@cache
def strategy_flow(name: str) -> Flow[..., SearchResult]:
    def search(study: Any) -> SearchResult:
        require_threads()
        if isinstance(study, Session):
            return run_for_caller(study)
        from prefect_hpo.flows.conduct import conduct

        return conduct(_with_strategy(study, name), search_in_flow, unattended=True)

    # These make `prefect_hpo.flows.<name>` the flow's entry point in a deployment.
    search.__name__ = search.__qualname__ = name
    search.__module__ = "prefect_hpo.flows"
    return flow(
        name=f"hpo-{name.replace('_', '-')}",
        description=f"{find(name).summary}. `study` is a study file's path, or its contents.",
        flow_run_name=run_name,
        persist_result=False,
        validate_parameters=False,
    )(search)


def _with_strategy(source: Any, name: str) -> Study:
    """The study under the flow's strategy. Its options stay if it names the same one."""
    study = load_study(source)
    is_same = study.strategy is not None and split_spec(study.strategy)[0] == name
    return study if is_same else study.model_copy(update={"strategy": name})


def run_name() -> str:
    study = flow_run.get_parameters().get("study")
    if isinstance(study, Session):
        study.note_flow_run()  # Prefect asks for the name before it marks the run as running.
        return f"{study.plan.study.name}-{study.plan.search_id[:6]}"
    return flow_run.get_name() or "search"


def require_threads() -> None:
    context = FlowRunContext.get()
    if context is not None and not isinstance(context.task_runner, ThreadPoolTaskRunner):
        raise InputError(
            f"A search cannot run on {type(context.task_runner).__name__}: its tasks share one "
            "coordinator, and hand fits to worker processes. Remove it, and set `workers`, or "
            "`cluster` for Dask."
        )
