"""Runs `auto` and the workers' own race on recorded fits, and charges it for orchestration."""

from dataclasses import dataclass, replace

from benchmarks.auto.cases import FOLDS
from benchmarks.auto.peers import Run
from benchmarks.auto.recorded import Case
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import label
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.training.race_work import RaceWork, prepare_races

JOB_SECONDS = 0.010
TRIAL_SECONDS = 0.015


@dataclass
class RecordedRace(RaceWork):
    """Pays for every look at a curve, unlike the peers."""

    case: Case | None = None
    billed: float = 0.0

    def trace(self, model, params, fold, share, counts, stop):
        labels = {name: label(value) for name, value in params.items()}
        curve, seconds, scorings = self.case.fit(labels, fold, counts, stop, share)
        self.billed += seconds + sum(scorings)
        return curve

    def score_fold(self, model, params, fold, share, measured=False):
        counts = [params.get(self.case.count, 0)]
        (loss,) = self.trace(model, params, fold, share, counts, lambda curve: False).values()
        return Result(loss, (loss,))


class ChargedSimulation(Simulation):
    """The coordinator's own CPU time moves the clock."""

    def __init__(self, run: Run, *arguments) -> None:
        super().__init__(*arguments)
        self._run = run

    def _charged(self, step, given):
        began = self._run.own_seconds()
        answer = step(given)
        self.now += self._run.own_seconds() - began
        return answer

    def sample(self, after):
        return self._charged(super().sample, after)

    def wait(self):
        busy_until = self.now
        trained = super().wait()
        self.now = max(self.now, busy_until)
        return trained

    def prune(self, evaluated):
        pruned = self._charged(super().prune, evaluated)
        if (leader := self.ledger.leader) is not None:
            loss, trail = self.ledger.result_of(leader).loss, self._run.trail
            if not trail or loss < trail[-1][1]:
                trail.append((self.now, loss, leader.params))
        return pruned


def auto(run: Run) -> None:
    table = run.case.table
    work, guidance = prepare_races(table.metric, table.folds, table.models)
    work = RecordedRace(**vars(work), case=run.case)
    starts = (run.case.defaults,)
    problem = Problem(
        run.case.space, run.seed, None, run.workers, folds=FOLDS, starts=starts, guidance=guidance
    )

    def objective(job: Job) -> Result:
        work.billed, began = 0.0, run.own_seconds()
        result, _ = work.run(job, None)
        overhead = run.own_seconds() - began + JOB_SECONDS + TRIAL_SECONDS
        return replace(result, seconds=work.billed + overhead)

    strategy = make_strategy("auto", problem)
    done = ChargedSimulation(run, strategy, objective, Limits(run.seconds)).run()
    run.trials = len(done.ledger.trials)
