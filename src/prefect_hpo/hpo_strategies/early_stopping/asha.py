"""Asynchronous successive halving (Li and others, 2020)."""

from bisect import insort
from collections.abc import Sequence
from itertools import pairwise

from prefect_hpo.hpo_strategies.catalog import make_sampler
from prefect_hpo.hpo_strategies.early_stopping.rungs import HalvingOptions, rung_budgets
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.jobs import Job, Result
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.ranking import best_first, sort_key


class _Rung:
    """The results at one budget, best first, and the trials among them that are paused."""

    def __init__(self, problem: Problem, budget: int) -> None:
        self.problem = problem
        self.budget = budget
        self.entries: list[tuple[Job, Result]] = []
        self.paused: set[int] = set()

    def add(self, job: Job, result: Result) -> None:
        insort(self.entries, (job, result), key=lambda entry: sort_key(self.problem, entry[1]))
        if self.problem.objectives:
            order = best_first(self.problem, [result for _, result in self.entries])
            self.entries = [self.entries[index] for index in order]
        if result.loss is not None:
            self.paused.add(job.trial)

    def paused_between(self, first: int, last: int) -> list[Job]:
        return [job for job, _ in self.entries[first:last] if job.trial in self.paused]


class Asha(Strategy):
    """Resumes a paused trial in the best 1/eta of its rung, highest rung first, or starts one."""

    needs = "budgets"

    class Options(HalvingOptions):
        pass

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self.sampler = make_sampler(options.sampler, problem)
        self._eta = options.eta
        self._most_trials = min(problem.trials or float("inf"), self.space.size)
        budgets = rung_budgets(problem.resource, options.eta)
        # Too few trials for every rung would leave none at full budget: start higher up.
        while options.eta ** (len(budgets) - 1) > self._most_trials:
            del budgets[0]
        self._rungs = [_Rung(problem, budget) for budget in budgets]

    def ask(self) -> Job | None:
        for rung, above in reversed(list(pairwise(self._rungs))):
            for paused in rung.paused_between(0, len(rung.entries) // self._eta):
                rung.paused.remove(paused.trial)
                return self.job(
                    paused.params, above.budget, trial=paused.trial, parent=paused.number
                )
        params = self.draw()
        return None if params is None else self.job(params, self._rungs[0].budget)

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        if job.last:
            return ()
        rung = next(rung for rung in self._rungs if rung.budget == job.budget)
        rung.add(job, result)
        if self._most_trials == float("inf"):
            return ()
        # No rung outgrows the trial budget, so a trial below that share is out for good.
        hopeless = rung.paused_between(int(self._most_trials) // self._eta, len(rung.entries))
        dropped = [each.trial for each in hopeless]
        rung.paused.difference_update(dropped)
        return dropped
