"""Nested cross-validation: a whole search inside each outer fold, scored on that fold."""

from typing import Any, cast

from prefect import flow

from prefect_hpo.data.splits import Folds
from prefect_hpo.flows.calling import call_flow
from prefect_hpo.flows.plans.table_plan import TablePlan
from prefect_hpo.flows.results import TuneResult
from prefect_hpo.flows.servers.prefect_server import wait_for_api
from prefect_hpo.flows.session import open_session
from prefect_hpo.flows.strategy_flows import make_plan
from prefect_hpo.study.sources import ReadOptions


def inner_plans(plan: TablePlan) -> list[TablePlan]:
    """History has seen the outer folds' rows, so the inner searches get none."""
    study, table = plan.study, plan.table
    # The same rows and identities, even if the source changes meanwhile.
    data = study.data.model_copy(update={"source": table.rows, "read": ReadOptions()})
    changes = {
        "name": f"{study.name}-nested",
        "data": data,
        "registers": False,
        "warm_start": False,
    }
    inner = study.model_copy(update={**changes, "nested": None})
    outer = Folds(table.dataset, table.folds.split, study.nested, study.seed)
    return [cast(TablePlan, make_plan(inner.within(fold))) for fold in outer]


class _Searches:
    """Opaque to Prefect, like a session."""

    __slots__ = ("plans", "shows_progress")

    def __init__(self, plans: list[TablePlan], shows_progress: bool) -> None:
        self.plans, self.shows_progress = plans, shows_progress


@flow(name="hpo-nested-cv", persist_result=False, validate_parameters=False)
def _run_inner(searches: Any) -> list[float]:
    scores = []
    while searches.plans:
        plan = searches.plans.pop(0)
        with open_session(plan, shows_progress=searches.shows_progress) as session:
            result = cast(TuneResult, call_flow(session))
        scores.append(cast(float, result.holdout_score))
    return scores


def add_nested_scores(plan: Any, *, shows_progress: bool = False) -> None:
    """Runs the inner searches if the study asks for them, and they have not run yet."""
    if isinstance(plan, TablePlan) and plan.study.nested is not None and not plan.nested_scores:
        searches = _Searches(inner_plans(plan), shows_progress)
        wait_for_api()
        plan.nested_scores = _run_inner(searches)
