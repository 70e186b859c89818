"""Processes that are started ahead of a search, so that they import while this process does."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.study.schema import Study
from prefect_hpo.workers.local_pool import WorkerProcess, core_count

_TABLE_WORK = "prefect_hpo.training.race_work"


@dataclass
class Spares(AbstractContextManager["Spares"]):
    """Idle processes. Whoever takes one out of a list has to end it."""

    workers: list[WorkerProcess] = field(default_factory=list)
    fresh: list[FreshProcess] = field(default_factory=list)

    def start_workers(self, study: Study) -> None:
        if study.cluster is None:
            for _ in range(min(filter(None, [core_count(), study.workers, study.budget.trials]))):
                self.workers.append(WorkerProcess())
                self.workers[-1].import_ahead(_TABLE_WORK)

    def start_fresh(self, study: Study) -> None:
        if study.registers:
            self.fresh.append(FreshProcess())

    def take_fresh(self) -> FreshProcess:
        return self.fresh.pop() if self.fresh else FreshProcess()

    def end_workers(self) -> None:
        while self.workers:
            self.workers.pop().kill()

    def __exit__(self, *error: object) -> None:
        self.end_workers()
        while self.fresh:
            self.fresh.pop().kill()
