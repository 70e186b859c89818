"""Sets the bars of a paired race against the leader, and estimates what its losers would score."""

import math
from collections import deque
from dataclasses import replace
from statistics import fmean, median, pstdev, variance

from prefect_hpo.study.jobs import Result
from prefect_hpo.study.problem import Problem

# In standard errors of the gap. Under a timeout, time saved on a trial buys other trials.
TIMED_MARGIN = 0.5
MARGIN = 1.0
# Paired differences vary less than the folds' losses do. This stands in until some are known.
PAIRED_SHARE = 0.3
# A fit that was stopped while still improving would have closed much of its gap to the leader.
GAP_LEFT = 0.4
REMEMBERED = 20
LEAST_SCREENED = 2


class Race:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.leader: Result | None = None
        self._margin = TIMED_MARGIN if problem.trials is None else MARGIN
        self._variances: deque[float] = deque(maxlen=REMEMBERED)
        self._screen_errors: deque[list[float]] = deque(maxlen=REMEMBERED)

    def bars(self) -> tuple[float | None, ...]:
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
            bars.append(fmean(losses[:done]) + self._margin * error)
        return tuple(bars)

    def take(self, result: Result, was_cut_short: bool = False) -> Result:
        """Learn from a result, and give it the loss that it would likely have on all folds."""
        if result.loss is None:
            return result
        if (leader := self.leader) is not None and leader.loss is not None:
            gaps = _gaps(result.fold_losses, leader.fold_losses)
            screen_gaps = _gaps(result.screens, leader.screens)
            if len(gaps) > 1:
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
