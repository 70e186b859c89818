"""Runs several strategies on one study, at equal budget and over several seeds."""

from collections.abc import Sequence
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from prefect_hpo.flows.calling import call_flow
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.servers.prefect_server import prefect_api, wait_for_api
from prefect_hpo.flows.session import open_session
from prefect_hpo.flows.strategy_flows import make_plan
from prefect_hpo.hpo_strategies.catalog import needs_of
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.loading import load_function_study, load_study
from prefect_hpo.study.schema import FunctionStudy, Study
from prefect_hpo.tracking.comparison import Comparison, Lap, log_comparison
from prefect_hpo.tracking.history import read_search

DEFAULT_TIMEOUT = 30.0


class _Contest:
    """Opaque to Prefect, like a session. Making one refuses what any strategy would."""

    __slots__ = ("first_plans", "seeds", "shows_progress", "strategies", "study")

    def __init__(
        self, study: Study | FunctionStudy, strategies: Sequence[Any], seeds: int, progress: bool
    ) -> None:
        self.strategies = {_title(each): each for each in strategies}
        if len(self.strategies) < 2 or seeds < 1:
            raise InputError("Compare at least two different strategies, over one seed or more.")
        changes: dict[str, Any] = {"name": f"{study.name}-compare", "warm_start": False}
        if not (study.budget.trials or study.budget.timeout):
            changes["budget"] = study.budget.model_copy(update={"timeout": DEFAULT_TIMEOUT})
        if isinstance(study, Study):
            changes["registers"] = False
        self.study = study.model_copy(update=changes)
        self.seeds = range(study.seed, study.seed + seeds)
        self.shows_progress = progress
        self.first_plans = {title: self.plan(title, study.seed) for title in self.strategies}

    def plan(self, title: str, seed: int) -> Plan:
        strategy, budget = self.strategies[title], self.study.budget
        needs = needs_of(strategy)
        if needs in ("fits", "folds") or (needs == "races" and isinstance(self.study, Study)):
            # These settings are for the rivals that stop early. A function still gets max_budget.
            unused = ["resource", "min_budget", *["max_budget"] * isinstance(self.study, Study)]
            budget = budget.model_copy(update=dict.fromkeys(unused))
        changes = {"strategy": strategy, "seed": seed, "budget": budget}
        return make_plan(self.study.model_copy(update=changes))


def _title(strategy: Any) -> str:
    if isinstance(strategy, str):
        return strategy
    options = ", ".join(f"{key}={value}" for key, value in strategy.items() if key != "name")
    return f"{strategy.get('name')} ({options})" if options else str(strategy.get("name"))


@flow(name="hpo-compare", persist_result=False, validate_parameters=False)
def _run_contest(contest: Any) -> Comparison:
    laps = []
    # Seed by seed, so that a change in the machine's load falls on every strategy alike.
    for seed in contest.seeds:
        for title in contest.strategies:
            plan = contest.first_plans.pop(title, None) or contest.plan(title, seed)
            with open_session(plan, shows_progress=contest.shows_progress) as session:
                result = call_flow(session)
            search = read_search(plan.client, plan.client.get_run(result.run_id))
            assert search is not None
            laps.append(Lap.of(title, search, getattr(result, "holdout_score", None)))
    comparison = Comparison(contest.study.name, plan.metric_name, plan.sign, laps)
    log_comparison(plan.client, comparison)
    create_markdown_artifact(comparison.as_markdown(), description="Strategies compared")
    return comparison


def compare(
    study: Any, strategies: Sequence[Any], *, seeds: int = 3, progress: bool = True, **options: Any
) -> Comparison:
    """Search with each strategy and seed in turn. Nothing is registered, and no history is used.

    `study` and `options` are as for `tune`, or a function and its `space` as for `minimize`.
    """
    load = load_function_study if callable(study) else load_study
    with prefect_api():
        contest = _Contest(load(study, **options), strategies, seeds, progress)
        wait_for_api()
        return _run_contest(contest)
