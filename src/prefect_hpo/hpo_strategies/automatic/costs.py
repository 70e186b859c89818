"""What a configuration is likely to cost, and which model family has earned the next trial."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from prefect_hpo.core.dimensions import Value
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.ranking import sort_key
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.automatic.transfer import Transfer
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding

RIDGE = 0.3
# Every job pays this too, so a nearly free fit is no bargain.
ORCHESTRATION_SECONDS = 0.02
PATIENCE_A_PLACE = 3


def is_timed(problem: Problem) -> bool:
    """Whether time alone ends the search. If not, the seed fixes it and seconds are ignored."""
    return problem.trials is None


class CostModel:
    """Log cost: what other tables showed, and a correction by seconds, linear in the features."""

    def __init__(self, problem: Problem, encoding: Encoding, known: Transfer | None = None) -> None:
        self.problem, self.encoding, self._known = problem, encoding, known
        # The last two features are the log of the budget, and a constant.
        self._gram = np.diag([*[RIDGE] * (len(encoding.owners) + 1), 1e-6])
        self._moments = self._gram[-2].copy()
        self._unread: list[tuple[Params, int, float]] = []

    def observe(self, job: Job, result: Result) -> None:
        if is_timed(self.problem) and result.loss is not None and job.parent is None:
            seconds = (result.seconds + ORCHESTRATION_SECONDS) / max(len(result.fold_losses), 1)
            self._unread.append((job.params, job.budget, seconds))

    def log_costs(self, features: Floats) -> Floats:
        for params, budget, seconds in self._unread:
            own = self.encoding.features(self.encoding.points([params]))
            row = np.array([*own[0], math.log(budget), 1.0])
            self._gram += np.outer(row, row)
            self._moments += row * (math.log(seconds) - self._expected(own)[0])
        self._unread.clear()
        slopes = np.linalg.solve(self._gram, self._moments)[:-2]
        return np.asarray(self._expected(features) + features @ slopes)

    def _expected(self, features: Floats) -> Floats:
        return np.zeros(len(features)) if self._known is None else self._known.log_costs(features)


@dataclass
class _Account:
    best: tuple[float, float] = (math.inf, math.inf)
    since_gain: float = 0.0
    latest: float = 0.0


class Families:
    """A family's turn comes by what it has spent since it last improved, and by its place."""

    def __init__(self, problem: Problem, name: str) -> None:
        self.problem, self.name = problem, name
        self._accounts = {value: _Account() for value in problem.space.dimensions[name].grid(1)}

    def observe(self, job: Job, result: Result) -> None:
        account = self._accounts[job.params[self.name]]
        account.latest = max(len(result.fold_losses), 1)
        if is_timed(self.problem):
            account.latest = result.seconds + ORCHESTRATION_SECONDS
        account.since_gain += account.latest
        if (standing := sort_key(self.problem, result)) < account.best:
            account.best, account.since_gain = standing, 0.0

    def in_turn(self, pending: list[Params]) -> list[Value]:
        running = Counter(params[self.name] for params in pending)
        placed = sorted(self._accounts.items(), key=lambda item: item[1].best)
        prices = {
            value: (own.since_gain + own.latest * (1 + running[value])) * PATIENCE_A_PLACE**place
            for place, (value, own) in enumerate(placed)
        }
        return sorted(prices, key=prices.__getitem__)
