"""A study made ready to run, as frozen data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from prefect_hpo.core.jobs import Work
from prefect_hpo.core.problem import Problem
from prefect_hpo.hpo_strategies.catalog import checked_spec, make_strategy, method_of
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.journal import DataRecord, Header

DEFAULT_TRIALS = 50
DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the strategy is told, what the workers run, and when the search stops.

    A score is `sign` times a loss. `fingerprint` has a digest of each setting, and `inputs` all
    that was read to make the plan. `record` holds a kind's own fields of the journal's header.
    `threads` is for each local worker, 0 being an equal share of the cores; if `quiet`, what
    they print goes to a log.
    """

    study: SearchSettings
    problem: Problem
    work: Work
    limits: Limits
    fingerprint: Mapping[str, str]
    metric: str = "value"
    sign: int = 1
    data: DataRecord | None = None
    record: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    registers: bool = False
    threads: int = 0
    quiet: bool = False

    @property
    def strategy_name(self) -> str:
        return str(checked_spec(self.study.strategy)["name"])

    @property
    def title(self) -> str:
        """What the search's flow is named after."""
        return self.strategy_name

    def new_strategy(self) -> Strategy:
        return make_strategy(checked_spec(self.study.strategy), self.problem)


def stopping_rules(
    study: SearchSettings, sign: int, usual_trials: int | None = None
) -> tuple[int | None, Limits]:
    """The most trials, and the other limits. A study that sets neither gets the usual ones."""
    budget = study.budget
    trials, timeout = budget.trials, budget.timeout
    if not (trials or timeout or method_of(study.strategy).bounded):
        trials, timeout = usual_trials or DEFAULT_TRIALS, None if usual_trials else DEFAULT_TIMEOUT
    target = None if budget.target is None else sign * budget.target
    return trials, Limits(timeout, budget.trial_timeout, budget.patience, target)


def continuing(plan: Plan, header: Header) -> Plan:
    """The plan as that search began, whatever history and this machine would give today."""
    starts, precedents = tuple(header.starts), tuple(header.precedents)
    problem = replace(plan.problem, workers=header.workers, starts=starts, precedents=precedents)
    limits = replace(
        plan.limits, **header.model_dump(include={"settling", "awaits_first", "is_held"})
    )
    return replace(plan, problem=problem, limits=limits)
