"""The default strategy: a Gaussian process that knows other tables, with poor trials cut short."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median, pstdev, variance

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.hpo_strategies.automatic.local_gp import LocalGp
from prefect_hpo.hpo_strategies.early_stopping.halving import Asha, Rung
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.settings import Settings

# The sampler learns from every rung, so fewer trials need to go on than under plain ASHA.
ONE_IN = 6
LEAST_COMPARED = 4
TRIALS_PER_BLOCK = 12
# In standard errors of the gap. Under a timeout, time saved on a trial buys other trials.
TIMED_MARGIN = 0.5
MARGIN = 1.0
# Paired differences vary less than the folds' losses do. This stands in until some are known.
PAIRED_SHARE = 0.3
# A fit that was stopped while still improving would have closed much of its gap to the leader.
GAP_LEFT = 0.4
REMEMBERED = 20
LEAST_SCREENED = 2
# Without this, a leader that was lucky on the first fold could stop every rival there for good.
NEAREST_LOSERS = 0.2
LEAST_LOSERS = 5


class Auto(Asha):
    """Schedules `LocalGp`'s trials: in a race over a table's folds, or on a function's rungs."""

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
        """How many of a rung's results go on. Its best does at once, for an early winner."""
        expects_more = len(rung.jobs) < LEAST_COMPARED and self.trials_left > 0
        return max(len(rung.jobs) // ONE_IN, not (rung is self._rungs[0] and expects_more))

    def _first_rung(self) -> Rung:
        """Where the next trial starts: at each rung below the top, for a block of trials.

        Low rungs find the good region, but rank the trials within it badly.
        """
        entries = self._rungs[:-1] or self._rungs
        return min(entries, key=lambda rung: len(rung.jobs) // TRIALS_PER_BLOCK)

    def tell(self, job: Job, result: Result) -> Sequence[int]:
        if job.last:
            result = self.race.observe(result, _was_cut_short(job, result))
        return super().tell(job, result)


def _was_cut_short(job: Job, result: Result) -> bool:
    """Whether its best iteration count was the last that it got to, and not the most allowed."""
    reached = result.curve[-1][0] if result.curve else None
    return any(reached == count != job.params[name] for name, count in result.chosen.items())


class Race:
    """Sets the bars of a paired race against the leader, and estimates its losers' scores."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.leader: Result | None = None
        self._margin = TIMED_MARGIN if problem.is_timed else MARGIN
        self._variances: deque[float] = deque(maxlen=REMEMBERED)
        self._trailed_by: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=REMEMBERED))
        self._screen_errors: deque[list[float]] = deque(maxlen=REMEMBERED)

    def bars(self) -> tuple[float | None, ...]:
        """The most that a trial may lose at each screen and after each fold, and still go on."""
        # With further objectives, a trial of higher loss may still be on the Pareto front.
        if self.leader is None or self.problem.objectives or self.problem.folds == 1:
            return ()
        losses, folds = self.leader.fold_losses, self.problem.folds
        noise = median(self._variances or [(PAIRED_SHARE * pstdev(losses)) ** 2])
        bars: list[float | None] = [None] * len(self.leader.screens)
        if len(self._screen_errors) >= LEAST_SCREENED:
            for stage, loss in enumerate(self.leader.screens):
                error = fmean(each[stage] ** 2 for each in self._screen_errors)
                bars[stage] = loss + MARGIN * math.sqrt(noise + error)
        for done in range(1, folds + 1):
            # The first folds are a sample, without replacement, of the folds that decide.
            error = math.sqrt(noise * (1 / done - 1 / folds))
            bars.append(fmean(losses[:done]) + max(self._margin * error, self._least_slack(done)))
        return tuple(bars)

    def _least_slack(self, done: int) -> float:
        """Enough to let on the nearest of those that have lately trailed after these folds."""
        gaps = sorted(self._trailed_by[done])
        if done == self.problem.folds or len(gaps) < LEAST_LOSERS:
            return 0.0
        return gaps[int(NEAREST_LOSERS * len(gaps))] * (1 + 1e-6)  # A tie gets through.

    def observe(self, result: Result, was_cut_short: bool = False) -> Result:
        """Learn from a result, and give it the loss that it would likely have on all folds."""
        if result.loss is None:
            return result
        leader = self.leader
        if leader is not None and leader.loss is not None:
            gaps = _gaps(result.fold_losses, leader.fold_losses)
            screen_gaps = _gaps(result.screens, leader.screens)
            for done in range(1, len(gaps) + 1):
                if (gap := fmean(gaps[:done])) > 0:
                    self._trailed_by[done].append(gap)
            # Two configurations that predict alike say nothing of the noise.
            if len(gaps) > 1 and any(gaps):
                self._variances.append(variance(gaps))
            if gaps and screen_gaps:
                self._screen_errors.append([gap - gaps[0] for gap in screen_gaps])
            if result.lost:
                gap = max(fmean(gaps or screen_gaps[-1:]), 0)
                return replace(result, loss=leader.loss + gap * (GAP_LEFT if was_cut_short else 1))
            if result.loss >= leader.loss:
                return result
        if not self.problem.violation(result):
            self.leader = result
        return result


def _gaps(losses: tuple[float, ...], leading: tuple[float, ...]) -> list[float]:
    return [own - other for own, other in zip(losses, leading, strict=False)]
