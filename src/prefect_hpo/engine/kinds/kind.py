"""What differs between kinds of search: the plan, the checks, and the steps after the loop."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.orchestrator import Steps
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.search_folder import SearchFolder
from prefect_hpo.hpo_strategies.evolution.operators import distinct_best
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.report.links import run_url
from prefect_hpo.report.results import SearchResult
from prefect_hpo.report.review import WriteUp
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.trial_runs import score_key
from prefect_hpo.workers.pool import Pool

NEAR_BEST_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Searched:
    """A search whose loop has ended with a winner. `last_round` is what the loop returned."""

    plan: Plan
    steps: Steps
    folder: SearchFolder
    pool: Pool
    fresh: FreshProcess | None
    writer: RunWriter
    findings: dict[str, str]
    last_round: object
    began: float
    flow_run_url: str | None

    @property
    def ledger(self) -> Ledger:
        return self.writer.ledger

    def result_fields(self, best: Trial) -> dict[str, Any]:
        """The fields that every kind's result has. MLflow must have caught up."""
        plan, ledger, writer = self.plan, self.ledger, self.writer
        own_params, full = plan.work.own_params, plan.problem.resource.high
        front = ledger.pareto_front() if plan.problem.objectives else []
        count, stages = plan.study.alternatives, ledger.schedule(best)
        distinct = distinct_trials(ledger, best, count) if count else []

        def described(trial: Trial) -> dict[str, Any]:
            return {
                "trial": trial.number,
                "params": own_params(trial.params, full),
                score_key(writer.header): plan.sign * (ledger.result_of(trial).loss or 0.0),
                **ledger.result_of(trial).measures,
            }

        return {
            "name": plan.study.name,
            "strategy": writer.header.strategy["name"],
            "best_params": own_params(best.params, full),
            "best_trial": best.number,
            "trials": dict(ledger.counts),
            "stopped_by": ledger.end_reason,
            "run_id": writer.run_id,
            "run_url": run_url(writer.tracking_uri, writer.experiment_id, writer.run_id),
            "flow_run_id": writer.flow_run_id,
            "flow_run_url": self.flow_run_url,
            "tracking_uri": writer.tracking_uri,
            "seconds": time.time() - self.began,
            "measures": ledger.result_of(best).measures,
            "pareto_front": [described(trial) for trial in front],
            "alternatives": [described(trial) for trial in distinct],
            "schedule": [
                {"until": budget, "params": own_params(params, budget)}
                for params, budget in (stages if len(stages) > 1 else [])
            ],
            "findings": dict(self.findings),
        }


class Finished(NamedTuple):
    """A search's result, its write-up, and the step that the report follows in the DAG."""

    result: SearchResult
    write_up: WriteUp
    last_step: object


class Kind(ABC):
    """One kind of search. It keeps no state, and gets back the plans that it made."""

    @abstractmethod
    def plan(self, study: Any, inputs: Inputs) -> Plan:
        """The plan, short of the seed, the workers and the precedents that any study sets."""

    def check(self, plan: Any, pool: Pool) -> None:  # noqa: B027
        """Refuse the bad input that only a worker can find."""

    def reason_to_skip(self, plan: Any, inputs: Inputs) -> str | None:
        """Why a search would find nothing that the last one did not, if that is so."""
        return None

    def inner_searches(self, plan: Any, inputs: Inputs) -> Iterator[Inputs]:
        """The searches of a nested cross-validation."""
        return iter(())

    @abstractmethod
    def finish(self, plan: Any, searched: Searched) -> Finished:
        """All between the loop and the report. It must be safe to repeat."""


def distinct_trials(ledger: Ledger, winner: Trial, count: int) -> list[Trial]:
    """The winner, and the best of each other cluster among the best quarter of the whole trials."""
    ranked = [winner, *(trial for trial in ledger.ranked() if trial is not winner)]
    near_best = ranked[: max(count, math.ceil(NEAR_BEST_SHARE * len(ranked)))]
    space = ledger.problem.space
    configurations = [space.adapt(trial.params) for trial in near_best]
    return [near_best[i] for i in distinct_best(space, configurations, count, ledger.problem.seed)]
