"""A study made ready to run: its problem, its strategy, its limits and the workers' work."""

import platform
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

from mlflow import MlflowClient
from prefect import Flow
from prefect.runtime import flow_run

from prefect_hpo.flows.plans.alternatives import distinct_trials
from prefect_hpo.flows.plans.provenance import code_version, package_versions
from prefect_hpo.flows.recovery.sameness import setting_digests
from prefect_hpo.flows.recovery.unfinished import EarlierSearch
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.reviewing.review import Evidence, review
from prefect_hpo.hpo_strategies.catalog import (
    DEFAULT_STRATEGY,
    find,
    make_strategy,
    needs_of,
    split_spec,
)
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.ledger import Ledger, Trial
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.study.space import Params
from prefect_hpo.tasks.reporting import WriteUp
from prefect_hpo.tracking.history import PastSearch, recent_searches
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.outages import unless_down
from prefect_hpo.tracking.precedents import load_precedents
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.store import connect, find_experiment
from prefect_hpo.tracking.trial_runs import score_key
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.cluster.connection import thread_count
from prefect_hpo.training.pool import core_count
from prefect_hpo.training.work import Work

DEFAULT_TRIALS = 50
DEFAULT_TIMEOUT = 300.0
REMEMBERED_SEARCHES = 5


class Plan(ABC):
    """Making one refuses all bad input that can be found without a fit.

    A subclass sets `work`, `metric_name` and, through `_settle`, the problem.
    """

    kind: ClassVar[Literal["table", "function", "outcome"]]
    sign: ClassVar[int]
    work: Work
    metric_name: str
    problem: Problem
    strategy: Strategy
    earlier: EarlierSearch | None = None
    threads = 0  # For each local worker; 0 is an equal share of the cores.

    def __init__(self, study: SearchSettings) -> None:
        self.study = study
        self.created = time.time()
        self.evidence = Evidence()
        self.search_id = uuid.uuid4().hex
        self.strategy_name, options = split_spec(study.strategy or DEFAULT_STRATEGY)
        entry = find(self.strategy_name)
        entry.options(options)
        self.strategy_spec = {"name": self.strategy_name, **options}
        self.needs = needs_of(self.strategy_name)
        self.is_bounded: bool = getattr(entry.load(), "bounded", False)
        budget = study.budget
        if not (budget.trials or budget.timeout or self.is_bounded):
            budget = budget.model_copy(
                update={"trials": DEFAULT_TRIALS, "timeout": DEFAULT_TIMEOUT}
            )
        self.trials = budget.trials
        target = None if budget.target is None else self.sign * budget.target
        self.limits = Limits(budget.timeout, budget.trial_timeout, budget.patience, target)

    @cached_property
    def client(self) -> MlflowClient:
        return connect()

    @cached_property
    def history(self) -> list[PastSearch]:
        """The study's latest searches, newest first."""
        most = REMEMBERED_SEARCHES if self.study.warm_start else 1
        read = partial(recent_searches, self.client, self.study.name, self.kind, most)
        return unless_down(self.client, read, [])

    def __getstate__(self) -> dict[str, Any]:
        """What the snapshot keeps: no connection, and nothing that the journal rebuilds."""
        passing = ("client", "history", "strategy", "earlier", "_fresh")
        return {name: value for name, value in vars(self).items() if name not in passing}

    def continue_from(self, header: Header) -> None:
        """Start as that search did, whatever history and this machine would give today."""
        self.search_id, self.created = header.search_id, time.time()
        self.limits = replace(self.limits, settling=header.settling)
        self.problem = replace(
            self.problem,
            workers=header.workers,
            starts=tuple(header.starts),
            precedents=tuple(header.precedents),
        )
        self.strategy = make_strategy(self.strategy_spec, self.problem)

    def _settle(self, problem: Problem) -> None:
        """Complete the problem with what every study sets, and try the strategy on it."""
        study = self.study
        imported = [
            precedent
            for source in study.precedents
            for precedent in load_precedents(
                source, problem.space, folder=study.folder, client=lambda: self.client
            )
        ]
        at_hand = core_count() if study.cluster is None else max(thread_count(study.cluster), 1)
        most = min(self.trials or float("inf"), problem.space.size)
        self.problem = replace(
            problem,
            seed=study.seed,
            trials=self.trials,
            workers=int(min(study.workers or at_hand, most)),
            precedents=(*problem.precedents, *imported),
            objectives=tuple(study.objectives),
            constraints=study.constraints,
        )
        self.strategy = make_strategy(self.strategy_spec, self.problem)
        unless_down(self.client, partial(find_experiment, self.client, study.name), None)

    def header(self) -> Header:
        problem = self.problem
        versions = package_versions() | code_version(self.study.folder)
        return Header(
            search_id=self.search_id,
            name=self.study.name,
            kind=self.kind,
            started=time.time(),
            strategy=self.strategy_spec,
            metric=self.metric_name,
            sign=self.sign,
            seed=problem.seed,
            trials=problem.trials,
            workers=problem.workers,
            folds=problem.folds,
            resource=problem.resource,
            objectives=list(problem.objectives),
            constraints=dict(problem.constraints),
            starts=list(problem.starts),
            precedents=list(problem.precedents),
            versions={"python": platform.python_version(), **versions},
            settings=setting_digests(self.study),
            settling=self.limits.settling,
            started_in=flow_run.get_id(),
        )

    def prepare(self, pool: Pool, resources: ExitStack) -> None:  # noqa: B027
        """Checks that need a worker, and whatever should start before the search does."""

    @abstractmethod
    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        """A configuration as the user's estimator or function takes it."""

    @abstractmethod
    def finish(self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object) -> SearchResult:
        """Everything after the search. `after` is its last round, for the DAG's edge."""

    def flow(self) -> Flow[..., SearchResult]:
        from prefect_hpo.flows.strategy_flows import strategy_flow

        return strategy_flow(self.strategy_name)

    def write_up(self, writer: RunWriter, result: SearchResult) -> WriteUp:
        return review(writer, result, self.evidence)

    def _common_fields(self, writer: RunWriter, ledger: Ledger, best: Trial) -> dict[str, Any]:
        full, stages = self.problem.resource.high, ledger.schedule(best)
        front = ledger.pareto_front() if self.problem.objectives else []
        count = self.study.alternatives
        distinct = distinct_trials(ledger, best, count) if count else []

        def described(trial: Trial) -> dict[str, Any]:
            return {
                "trial": trial.number,
                "params": self.own_params(trial.params, full),
                score_key(writer.header): self.sign * (ledger.outcome(trial).loss or 0.0),
                **ledger.outcome(trial).measures,
            }

        return {
            "name": self.study.name,
            "strategy": self.strategy_name,
            "best_params": self.own_params(best.params, full),
            "best_trial": best.number,
            "trials": dict(ledger.counts),
            "stopped_by": ledger.end_reason,
            "run_id": writer.run_id,
            "flow_run_id": writer.flow_run_id,
            "tracking_uri": writer.tracking_uri,
            "seconds": time.time() - self.created,
            "measures": ledger.outcome(best).measures,
            "pareto_front": [described(trial) for trial in front],
            "alternatives": [described(trial) for trial in distinct],
            "schedule": [
                {"until": budget, "params": self.own_params(params, budget)}
                for params, budget in (stages if len(stages) > 1 else [])
            ],
            "findings": self.strategy.findings(),
        }
