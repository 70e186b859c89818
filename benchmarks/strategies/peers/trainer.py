"""Gives a peer the objective under the limits and prices that `Simulation` gives our strategies."""

from collections.abc import Callable
from contextlib import suppress

from benchmarks.strategies.problems import Benchmark
from prefect_hpo.core.jobs import Job
from prefect_hpo.core.space import Params
from prefect_hpo.hpo_strategies.early_stopping.halving import rung_budgets


class Spent(BaseException):
    """The budget is used up. Not an `Exception`, which a peer would take for a failed trial."""


class Trainer:
    def __init__(self, benchmark: Benchmark, seed: int) -> None:
        self.benchmark, self.space, self.seed = benchmark, benchmark.space, seed
        self.rungs = rung_budgets(benchmark.resource, 3)
        self.latest: int | None = None
        self.winner: Callable[[], Params] | None = None
        self._objective = benchmark.objective(seed)
        self._paid: list[float] = []
        self._used = 0.0
        self._curve: list[tuple[float, float]] = []

    def train(
        self,
        params: Params,
        budget: int | None = None,
        parent: int | None = None,
        fold: int | None = None,
    ) -> float:
        """The loss. `latest` then numbers the job, for a later one to continue."""
        benchmark = self.benchmark
        if self._used >= (benchmark.seconds or benchmark.trials):
            raise Spent
        self.latest, budget = len(self._paid), budget or benchmark.resource.high
        folds = None if fold is None else (fold,)
        result = self._objective(Job(self.latest, 0, params, budget, folds, parent))
        paid = self._paid[parent] if parent is not None and benchmark.resource.continues else 0.0
        self._paid.append(max(result.seconds, paid))
        self._used += self._paid[-1] - paid if benchmark.seconds else 1
        if budget == benchmark.resource.high:
            self._curve.append((self._used, result.loss))
        return result.loss

    def run(self, peer: Callable[["Trainer"], None]) -> list[tuple[float, float]]:
        with suppress(Spent):
            peer(self)
        if self.benchmark.truth:
            return [(self.benchmark.seconds, self.benchmark.truth(self.winner()))]
        return self._curve
