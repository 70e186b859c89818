"""The coordinator of a search, and the limits that end one."""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from prefect_hpo.core.jobs import Asked, Ended, Event, Job, Result, Scored, Told
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.space import params_key
from prefect_hpo.hpo_strategies.strategy import Strategy

EARLY_FAILURES = 10
CLOSING_ATTEMPTS = 3
SCREEN_IN_FOLDS = 0.25


@dataclass(frozen=True)
class Limits:
    """What ends a search, or a trial, before the strategy does. `target` is a loss.

    `settling` is the work, in whole trials, that may pass without a gain above the folds' noise.
    A first whole trial may overrun the timeout by `grace`, or by the timeout if that is longer.
    With `awaits_first`, trial 0 may overrun it by the timeout even though another has finished.
    On suspect data the search `is_held`, and ends with its first whole trial.
    """

    timeout: float | None = None
    trial_timeout: float | None = None
    patience: int | None = None
    target: float | None = None
    settling: int | None = None
    grace: float = 60.0
    awaits_first: bool = False
    is_held: bool = False


class Settling:
    """Counts the work done since the last clear gain, in whole trials. It reads no clock.

    Starting points are not counted, and are all waited for. Counting work rather than trials
    lets a strategy that stops trials early look at more of them.
    """

    def __init__(self, ledger: Ledger, trials: int) -> None:
        self._ledger, self._trials = ledger, trials
        self._starts = len({params_key(start) for start in ledger.problem.starts})
        self._to_beat: Trial | None = None
        self._work = 0.0

    def observe(self, job: Job) -> None:
        """Count a job's work, once the ledger has been told of it."""
        if (leader := self._ledger.leader) is None:
            return
        if self._to_beat is None or self._clearly_beats(leader, self._to_beat):
            self._to_beat, self._work = leader, 0.0
        elif job.trial >= self._starts and self._ledger.results[job.number].error is None:
            self._work += self._share(job)

    @property
    def is_settled(self) -> bool:
        running = (job.trial for job in self._ledger.pending.values())
        return round(self._work, 9) >= self._trials and all(n >= self._starts for n in running)

    def _clearly_beats(self, trial: Trial, other: Trial) -> bool:
        ledger = self._ledger
        if ledger.problem.violation(ledger.result_of(other)):
            return True
        folds = sorted(trial.full_losses.keys() & other.full_losses.keys())
        gains = [float(other.full_losses[fold] - trial.full_losses[fold]) for fold in folds]
        return fmean(gains) > (stdev(gains) if len(gains) > 1 else 0.0)

    def _share(self, job: Job) -> float:
        problem, result = self._ledger.problem, self._ledger.results[job.number]
        if result.lost:
            return max(len(result.fold_losses), SCREEN_IN_FOLDS) / problem.folds
        continues = job.parent is not None and problem.resource.continues
        paid = self._ledger.jobs[job.parent or 0].budget if continues else 0
        folds = 1.0 if job.folds is None else len(job.folds) / problem.folds
        return folds * (job.budget - paid) / problem.resource.high


class Search:
    """One strategy, its ledger and its limits, moved only by events.

    It is safe to call from several threads. `clock` gives seconds; `emit` gets every event.
    """

    def __init__(
        self,
        strategy: Strategy,
        limits: Limits,
        clock: Callable[[], float],
        emit: Callable[[Event], None],
    ) -> None:
        self.strategy = strategy
        self.problem = strategy.problem
        self.limits = limits
        self.ledger = Ledger(self.problem)
        self.starved = False
        self._settling = Settling(self.ledger, limits.settling) if limits.settling else None
        self._clock = clock
        self._origin = clock()
        self._emit = emit
        self._lock = threading.RLock()
        self._stop_reason: str | None = None
        self._any_succeeded = False
        self._closing: set[int] = set()
        self._redo: list[Job] = []
        self._latest_checkpoints: dict[int, int] = {}
        self._stale_checkpoints: set[int] = set()

    @property
    def elapsed(self) -> float:
        return self._clock() - self._origin

    def _commit(self, event: Event) -> None:
        self._emit(event)
        self._apply(event)

    def _apply(self, event: Event) -> None:
        closed_before = len(self.ledger.closed)
        self.ledger.apply(event)
        if isinstance(event, Asked) and event.closing:
            self._closing.add(event.job.number)
        if isinstance(event, Told):
            job = self.ledger.jobs[event.number]
            self._any_succeeded |= self.ledger.results[job.number].loss is not None
            if self._settling is not None:
                self._settling.observe(job)
            self._retire_checkpoint(job.trial)
            if not job.last:
                self._latest_checkpoints[job.trial] = job.number
        for trial in self.ledger.closed[closed_before:]:
            self._retire_checkpoint(trial.number)
        if isinstance(event, Told):
            self._stop_reason = self._stop_reason or self._limit_reached()

    def _retire_checkpoint(self, trial: int) -> None:
        if trial in self._latest_checkpoints:
            self._stale_checkpoints.add(self._latest_checkpoints.pop(trial))

    def replay(self, events: Iterable[Event]) -> None:
        """Rebuild the state from a journal. Jobs that were in flight are handed out again."""
        for event in events:
            if isinstance(event, Asked) and event.closing:
                self._stop_reason = self._stop_reason or self._natural_end()
            elif isinstance(event, Asked):
                self.strategy.replay(event.job)
            elif isinstance(event, Told):
                self._tell_strategy(self.ledger.jobs[event.number])
            self._apply(event)
            self._origin = self._clock() - event.at
        for job in list(self.ledger.pending.values()):
            if job.number in self.ledger.results:
                self.tell(job)
            else:
                self._redo.append(job)

    def ask(self) -> Job | None:
        with self._lock:
            if self._redo:
                return self._redo.pop(0)
            if self.ledger.end_reason is not None:
                return None
            job = None if self.stop_reason else self.strategy.ask()
            closing = job is None and not self.ledger.pending
            if closing:
                self._stop_reason = self._stop_reason or self._natural_end()
                job = self._closing_job()
            self.starved = job is None
            if job is not None:
                self._commit(Asked(job, self.elapsed, closing))
            return job

    def _closing_job(self) -> Job | None:
        """Takes the furthest trial to full budget when the search would end with none there."""
        if self.ledger.leader is not None or len(self._closing) >= CLOSING_ATTEMPTS:
            return None
        if self._past_grace():
            return None
        paused = [t for t in self.ledger.trials.values() if t.state == "open" and t.scored]
        if not paused:
            return None

        def progress(trial: Trial) -> tuple[int, int, float | None]:
            job, result = trial.scored[-1]
            return -job.budget, -len(trial.full_losses), result.loss

        latest, _ = min(paused, key=progress).scored[-1]
        resource = self.problem.resource
        continues = resource.continues and latest.budget < resource.high and latest.folds is None
        parent = latest.number if continues else None
        return Job(len(self.ledger.jobs), latest.trial, latest.params, resource.high, None, parent)

    def score(self, job: Job, result: Result) -> Result:
        """Record a result. One that is not finite, or lacks a needed measure, is a failure."""
        if result.loss is not None:
            needed = [*self.problem.objectives, *self.problem.constraints]
            values = [result.loss, *result.fold_losses, *result.measures.values()]
            if missing := [name for name in needed if name not in result.measures]:
                error = f"The result has no {missing[0]!r}, which the study refers to."
                result = Result(seconds=result.seconds, error=error)
            elif bad := [value for value in values if not math.isfinite(value)]:
                error = f"The score is {abs(bad[0])}, not a finite number."
                result = Result(seconds=result.seconds, error=error)
        result = replace(result, curve=tuple(p for p in result.curve if math.isfinite(p[1])))
        with self._lock:
            self._commit(Scored(job.number, result, self.elapsed))
        return result

    def tell(self, job: Job) -> None:
        """Give a scored job to the strategy, and record the trials that it drops."""
        with self._lock:
            dropped = self._tell_strategy(job)
            self._commit(Told(job.number, dropped, self.elapsed))

    def _tell_strategy(self, job: Job) -> tuple[int, ...]:
        result = self.ledger.results[job.number]
        if result.stopped or job.number in self._closing:
            return ()
        return tuple(self.strategy.tell(job, result))

    def free_checkpoints(self) -> list[int]:
        """Jobs whose checkpoints nothing can need any more. Each is named once."""
        with self._lock:
            if not self._stale_checkpoints:
                return []
            needed = {job.parent for job in self.ledger.pending.values()}
            free = self._stale_checkpoints.difference(needed, self.strategy.checkpoints_needed())
            self._stale_checkpoints -= free
            return sorted(free)

    def held_checkpoints(self) -> list[int]:
        """Jobs whose checkpoints have not been freed."""
        return sorted({*self._latest_checkpoints.values(), *self._stale_checkpoints})

    def end(self) -> None:
        with self._lock:
            if self.ledger.end_reason is None:
                self._commit(Ended(self._stop_reason or "left", self.elapsed))

    @property
    def stop_reason(self) -> str | None:
        """The limit that was reached, after which the strategy is not asked again."""
        if self._stop_reason is None and self.elapsed >= (self.limits.timeout or math.inf):
            self._stop_reason = "timeout"
        return self._stop_reason

    def _natural_end(self) -> str:
        return "trials" if len(self.ledger.trials) == self.problem.trials else "exhausted"

    def _limit_reached(self) -> str | None:
        ledger, limits = self.ledger, self.limits
        if not self._any_succeeded and ledger.counts["failed"] >= EARLY_FAILURES:
            return "failures"
        best = None if ledger.leader is None else ledger.result_of(ledger.leader)
        if best is None or self.problem.violation(best):
            return None
        if limits.is_held:
            return "held"
        if limits.target is not None and best.loss is not None and best.loss <= limits.target:
            return "target"
        if len(ledger.closed) - ledger.closed_at_last_gain >= (limits.patience or math.inf):
            return "patience"
        if self._settling is not None and self._settling.is_settled:
            return "settled"
        return None

    def _past_grace(self) -> bool:
        timeout = self.limits.timeout or math.inf
        return self.elapsed >= timeout + max(timeout, self.limits.grace)

    def interruption(self, job: Job, seconds: float) -> Result | None:
        """The result for a job that must be killed after running this long, if it must."""
        limit = self.limits.trial_timeout
        if limit is not None and seconds + self.ledger.trials[job.trial].seconds > limit:
            return Result(seconds=seconds, error=f"Stopped at the trial_timeout of {limit:g} s.")
        # Without one whole trial there is no model, so the first may overrun the timeout.
        can_stop = self.ledger.leader is not None or self._stop_reason == "failures"
        if self.limits.awaits_first and job.trial == 0 and self.stop_reason == "timeout":
            can_stop &= self.elapsed >= 2 * (self.limits.timeout or 0.0)
        if self.stop_reason and (can_stop or self._past_grace()):
            return Result(seconds=seconds, stopped=True)
        return None
