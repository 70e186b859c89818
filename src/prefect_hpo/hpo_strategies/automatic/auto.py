"""The default strategy: known starts, then a local Gaussian process, with poor trials cut short."""

from collections.abc import Sequence
from dataclasses import replace

from prefect_hpo.hpo_strategies.automatic.local_gp import LocalGp
from prefect_hpo.hpo_strategies.automatic.race import Race
from prefect_hpo.hpo_strategies.early_stopping.asha import Asha
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.jobs import Job, Result
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.settings import Settings


class Auto(Asha):
    """Trials race the leader over a table's folds, or climb ASHA's rungs of a function's budget."""

    needs = "races"  # type: ignore[assignment]
    Options = Strategy.Options  # type: ignore[assignment]

    def __init__(self, problem: Problem, options: Settings) -> None:
        super().__init__(problem, Asha.Options(sampler="random"))
        self.sampler = LocalGp(problem) if problem.space.free else None
        self.race = Race(problem)
        pinned = problem.guidance.pinned
        started = [start | {n: pinned[n] for n in pinned if n in start} for start in problem.starts]
        guesses = [guess for guess in problem.guidance.guesses if guess not in started]
        self._starts.extend(guesses[: (problem.trials or 2 * len(guesses)) // 2 + 1])

    def ask(self) -> Job | None:
        job = super().ask()
        if job is None or job.parent is not None:
            return job
        # Starting points are the user's, the champion and the defaults: each gets a whole score.
        if job.params in self.problem.starts:
            return replace(job, budget=self.problem.resource.high, last=True)
        bars = self.race.bars() if self._replayed is None else self._replayed.bars
        return replace(job, bars=bars)

    def tell(self, job: Job, result: Result) -> Sequence[int]:
        return super().tell(job, self.race.take(result) if job.last else result)
