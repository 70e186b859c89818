"""When a retune has settled: further trials gain less than the noise between folds."""

from statistics import fmean, stdev

from prefect_hpo.core.jobs import Job
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.space import params_key

SCREEN_IN_FOLDS = 0.25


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
