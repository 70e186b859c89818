"""Starts a search's other processes first, so that they import while this process does."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from prefect_hpo.flows.servers.prefect_server import prefect_api
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.study.importing import importing
from prefect_hpo.study.schema import FunctionStudy, Study
from prefect_hpo.training.pool import core_count
from prefect_hpo.training.worker_process import WorkerProcess


@dataclass
class Spares:
    """Whoever takes a process out of a list has to end it."""

    workers: list[WorkerProcess] = field(default_factory=list)
    fresh: list[FreshProcess] = field(default_factory=list)

    def end_workers(self) -> None:
        while self.workers:
            self.workers.pop().kill()

    def end(self) -> None:
        self.end_workers()
        while self.fresh:
            self.fresh.pop().kill()


_current: ContextVar[Spares | None] = ContextVar("spares", default=None)


def spares() -> Spares:
    return _current.get() or Spares()


@contextmanager
def head_start(study: Study | FunctionStudy, *, may_skip: bool) -> Iterator[None]:
    """Also points Prefect at its server, which may be one more process that is starting."""
    table = study if isinstance(study, Study) and not may_skip else None
    with ExitStack() as stack:
        stack.callback(_current.reset, _current.set(started := Spares()))
        stack.callback(started.end)
        if table and table.cluster is None:
            for _ in range(min(filter(None, [core_count(), table.workers, table.budget.trials]))):
                started.workers.append(process := WorkerProcess())
                process.import_ahead()
        with importing():
            stack.enter_context(prefect_api())
            # Any earlier, it would take a core from this process, and it is needed last.
            if table and table.registers:
                started.fresh.append(FreshProcess())
            import prefect_hpo.flows.strategy_flows  # noqa: F401
        yield
