"""Near-best configurations that differ from each other."""

import math
from typing import Any

from prefect_hpo.hpo_strategies.evolution.diversity import distinct_best
from prefect_hpo.study.ledger import Ledger, Trial
from prefect_hpo.tracking.run_writer import RunWriter

NEAR_BEST_SHARE = 0.25


def distinct_trials(ledger: Ledger, winner: Trial, count: int) -> list[Trial]:
    """The winner, and the best of each other cluster among the best quarter of the whole trials."""
    ranked = [winner, *(trial for trial in ledger.ranked() if trial is not winner)]
    near_best = ranked[: max(count, math.ceil(NEAR_BEST_SHARE * len(ranked)))]
    space = ledger.problem.space
    configurations = [space.adapt(trial.params) for trial in near_best]
    return [near_best[i] for i in distinct_best(space, configurations, count, ledger.problem.seed)]


def log_alternatives(writer: RunWriter, alternatives: list[dict[str, Any]]) -> None:
    for rank, each in enumerate(alternatives, 1):
        writer.client.set_tag(writer.trials.run_id(each["trial"]), "hpo.alternative", str(rank))
