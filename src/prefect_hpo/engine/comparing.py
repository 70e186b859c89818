"""Runs several strategies on one study, at equal budget and over several seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prefect_hpo.core.errors import InputError
from prefect_hpo.engine.entry import run_study
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.planning import make_plan
from prefect_hpo.engine.searching import Request
from prefect_hpo.hpo_strategies.catalog import needs_of
from prefect_hpo.report.comparison import Comparison, StrategyRun, log_comparison
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.history import read_search

DEFAULT_TIMEOUT = 30.0


class Contest:
    """The searches of a comparison."""

    def __init__(
        self, study: SearchSettings, strategies: Sequence[Any], seeds: int, request: Request
    ) -> None:
        self._strategies = {_title(each): each for each in strategies}
        if len(self._strategies) < 2 or seeds < 1:
            raise InputError("Compare at least two different strategies, over one seed or more.")
        changes: dict[str, Any] = {"name": f"{study.name}-compare", "warm_start": False}
        if not (study.budget.trials or study.budget.timeout):
            changes["budget"] = study.budget.model_copy(update={"timeout": DEFAULT_TIMEOUT})
        if study.has_champion:
            changes |= {"registers": False, "nested": None}
        self._study, self._request = study.model_copy(update=changes), replace(request, inner=True)
        self._seeds = range(study.seed, study.seed + seeds)
        self._plans: dict[str, Plan] = {}

    def check(self) -> None:
        """Refuse what any of the strategies would, before the first of them spends its time."""
        self._plans = {title: self._plan(title, self._seeds[0]) for title in self._strategies}

    def _plan(self, title: str, seed: int) -> Plan:
        study, strategy = self._study, self._strategies[title]
        needs, budget, is_table = needs_of(strategy), study.budget, study.has_champion
        if not (needs.partial_budgets or (needs.races and not is_table)):
            # These settings are for the rivals that stop early. A function still gets max_budget.
            unused = ["resource", "min_budget", *["max_budget"] * is_table]
            budget = budget.model_copy(update=dict.fromkeys(unused))
        study = study.model_copy(update={"strategy": strategy, "seed": seed, "budget": budget})
        return make_plan(Inputs(study, self._request.client, self._request.orchestrator.secret))

    def run(self) -> Comparison:
        client, runs = self._request.client(), []
        # Seed by seed, so that a change in the machine's load falls on every strategy alike.
        for seed in self._seeds:
            for title in self._strategies:
                plan = self._plans.pop(title, None) or self._plan(title, seed)
                result = run_study(plan.study, replace(self._request, plan=plan))
                search = read_search(client, client.get_run(result.run_id))
                assert search is not None
                runs.append(StrategyRun.of(title, search, getattr(result, "holdout_score", None)))
        comparison = Comparison(self._study.name, plan.metric, plan.sign, runs)
        log_comparison(client, comparison)
        return comparison


def _title(strategy: Any) -> str:
    if isinstance(strategy, str):
        return strategy
    options = ", ".join(f"{key}={value}" for key, value in strategy.items() if key != "name")
    return f"{strategy.get('name')} ({options})" if options else str(strategy.get("name"))
