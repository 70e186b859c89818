"""The state of a search's trials, derived from its events alone."""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np

from prefect_hpo.core.jobs import Asked, Ended, Event, Job, Result, Scored, Told
from prefect_hpo.core.problem import Problem, non_dominated, objective_values, sort_key
from prefect_hpo.core.space import Params

State = Literal["open", "complete", "pruned", "failed"]


@dataclass
class Trial:
    """One configuration. `full_losses` maps each fold scored at full budget to its loss."""

    number: int
    params: Params
    started: float
    ended: float = 0.0
    state: State = "open"
    steps: list[tuple[Job, Result]] = field(default_factory=list)
    full_losses: dict[int, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(result.seconds for _, result in self.steps)

    @property
    def error(self) -> str | None:
        return self.steps[-1][1].error if self.steps else None

    @property
    def scored(self) -> list[tuple[Job, Result]]:
        return [(job, result) for job, result in self.steps if result.loss is not None]


class Ledger:
    """Trials by number. `closed` lists those with a final state, in the order they got it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.jobs: dict[int, Job] = {}
        self.results: dict[int, Result] = {}
        self.pending: dict[int, Job] = {}
        self.trials: dict[int, Trial] = {}
        self.closed: list[Trial] = []
        self.counts = {"complete": 0, "pruned": 0, "failed": 0}
        self.leader: Trial | None = None
        self.closed_at_last_gain = 0
        self.end_reason: str | None = None

    def apply(self, event: Event) -> None:
        match event:
            case Asked(job=job):
                self.jobs[job.number] = self.pending[job.number] = job
                if job.trial not in self.trials:
                    self.trials[job.trial] = Trial(job.trial, job.params, event.at)
            case Scored():
                self.results[event.number] = event.result
            case Told():
                self._finish(self.pending.pop(event.number), event)
            case Ended():
                self.end_reason = event.reason
                for trial in self.trials.values():
                    self._close(trial, "complete" if self.is_whole(trial) else "pruned")

    def _finish(self, job: Job, told: Told) -> None:
        trial, result = self.trials[job.trial], self.results[job.number]
        trial.steps.append((job, result))
        trial.ended = told.at
        if result.chosen:
            trial.params = trial.params | result.chosen
        if result.lost:
            trial.full_losses.update(enumerate(result.fold_losses))
        elif result.loss is not None and job.budget >= self.problem.resource.high:
            folds = range(self.problem.folds) if job.folds is None else job.folds
            trial.full_losses.update(zip(folds, result.fold_losses or [result.loss], strict=True))
        if result.error is not None:
            self._close(trial, "failed")
        elif job.last:
            self._close(trial, "complete" if self.is_whole(trial) else "pruned")
        for number in told.dropped:
            self._close(self.trials[number], "pruned")
        if self.leader is not None and self.leader.state in ("pruned", "failed"):
            self.leader = min(self._candidates(), key=self._rank_key, default=None)
        if self._can_win(trial) and (
            self.leader is None or self._rank_key(trial) < self._rank_key(self.leader)
        ):
            self.leader, self.closed_at_last_gain = trial, len(self.closed)

    def _close(self, trial: Trial, state: State) -> None:
        if trial.state == "open":
            trial.state = state
            self.counts[state] += 1
            self.closed.append(trial)

    def is_whole(self, trial: Trial) -> bool:
        """Whether the trial has a loss at full budget on each of the study's folds."""
        return all(fold in trial.full_losses for fold in range(self.problem.folds))

    def result_of(self, trial: Trial, folds: set[int] | None = None) -> Result:
        """A whole trial's result over `folds`, by default the study's own."""
        losses = [trial.full_losses[fold] for fold in sorted(folds or range(self.problem.folds))]
        return replace(trial.scored[-1][1], loss=fmean(losses), fold_losses=tuple(losses))

    def _rank_key(self, trial: Trial, folds: set[int] | None = None) -> tuple[float, float, int]:
        return *sort_key(self.problem, self.result_of(trial, folds)), trial.number

    def _can_win(self, trial: Trial) -> bool:
        return trial.state in ("open", "complete") and self.is_whole(trial)

    def _candidates(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if self._can_win(trial)]

    def ranked(self) -> list[Trial]:
        """Whole trials within the constraints, best first, on the folds that they all share."""
        trials = [t for t in self._candidates() if not self.problem.violation(self.result_of(t))]
        if not trials:
            return []
        shared = set.intersection(*(set(trial.full_losses) for trial in trials))
        return sorted(trials, key=lambda trial: self._rank_key(trial, shared))

    def pareto_front(self) -> list[Trial]:
        trials = self.ranked()
        if not trials:
            return []
        points = np.array([objective_values(self.problem, self.result_of(t)) for t in trials])
        return [trial for trial, kept in zip(trials, non_dominated(points), strict=True) if kept]

    def schedule(self, trial: Trial) -> list[tuple[Params, int]]:
        """The parameters that trained the trial's weights, each with the budget it ran up to."""
        job: Job | None = trial.scored[-1][0]
        stages: list[tuple[Params, int]] = []
        later = None
        while job is not None:
            if job.params != later:
                stages.append((job.params | self.results[job.number].chosen, job.budget))
            later = job.params
            job = None if job.parent is None else self.jobs[job.parent]
        return stages[::-1]
