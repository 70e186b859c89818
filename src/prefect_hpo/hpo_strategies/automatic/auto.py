"""The default strategy: a Gaussian process that knows other tables, with poor trials cut short."""

from collections.abc import Sequence
from dataclasses import replace

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.hpo_strategies.automatic.local_gp import LocalGp
from prefect_hpo.hpo_strategies.automatic.race import Race
from prefect_hpo.hpo_strategies.early_stopping.asha import Asha, Rung
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.settings import Settings

# The sampler learns from every rung, so fewer trials need to go on than under plain ASHA.
ONE_IN = 6
LEAST_COMPARED = 4
TRIALS_A_TURN = 12


class Auto(Asha):
    """Trials race the leader over a table's folds, or climb ASHA's rungs of a function's budget."""

    needs = Needs.RACES
    Options = Strategy.Options  # type: ignore[assignment]

    def __init__(self, problem: Problem, options: Settings) -> None:
        super().__init__(problem, Asha.Options(sampler="random"))
        self.sampler = LocalGp(problem) if problem.space.free else None
        self.race = Race(problem)
        self._starts.extend(problem.guidance.guesses)

    def ask(self) -> Job | None:
        job = super().ask()
        if job is None or job.parent is not None:
            return job
        # Starting points are the user's, the champion and the defaults: each gets a whole score.
        if job.params in self.problem.starts:
            return replace(job, budget=self.problem.resource.high, last=True)
        bars = self.race.bars() if self._replayed is None else self._replayed.bars
        return replace(job, bars=bars)

    def _places(self, rung: Rung) -> int:
        """A rung's best goes on at once, so that there is a finished result early."""
        expects_more = len(rung.jobs) < LEAST_COMPARED and self.trials_left > 0
        return max(len(rung.jobs) // ONE_IN, not (rung is self._rungs[0] and expects_more))

    def _first_rung(self) -> Rung:
        """Rungs take turns: low ones find the good region, but rank the trials within it badly."""
        entries = self._rungs[:-1] or self._rungs
        return min(entries, key=lambda rung: len(rung.jobs) // TRIALS_A_TURN)

    def tell(self, job: Job, result: Result) -> Sequence[int]:
        if job.last:
            result = self.race.take(result, _was_cut_short(job, result))
        return super().tell(job, result)


def _was_cut_short(job: Job, result: Result) -> bool:
    """Whether its best iteration count was the last that it got to, and not the most allowed."""
    reached = result.curve[-1][0] if result.curve else None
    return any(reached == count != job.params[name] for name, count in result.chosen.items())
