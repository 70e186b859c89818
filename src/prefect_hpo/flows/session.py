"""What one search holds while it runs: a folder, a snapshot and the workers."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prefect_hpo.flows.plan import Plan
from prefect_hpo.flows.review import load_plotting
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.home import home
from prefect_hpo.tracking.journal import JOURNAL_NAME
from prefect_hpo.training.pool import LocalPool
from prefect_hpo.training.snapshot import save_snapshot
from prefect_hpo.training.worker import LOG, SNAPSHOT


class Session:
    """Opaque to Prefect, so that neither data nor credentials become a flow parameter."""

    __slots__ = ("folder", "plan", "pool", "shows_progress")

    def __init__(self, plan: Plan, folder: Path, pool: LocalPool, shows_progress: bool) -> None:
        self.plan, self.folder, self.pool = plan, folder, pool
        self.shows_progress = shows_progress


@contextmanager
def open_session(plan: Plan, *, shows_progress: bool = False) -> Iterator[Session]:
    folder = home("searches", plan.study.name, plan.search_id)
    with ExitStack() as resources:
        resources.callback(_tidy, folder)
        try:
            save_snapshot([plan.work], folder / SNAPSHOT)
        except OSError:
            raise
        except Exception as error:
            what = "model or metric" if plan.kind == "table" else "objective"
            raise InputError(
                f"The {what} cannot be saved ({error}), so no worker can run it. Keep open files, "
                "locks and connections out of it, or make them inside it."
            ) from None
        quiet, memory = plan.kind == "table", plan.study.worker_memory
        pool = LocalPool(folder, plan.problem.workers, quiet=quiet, memory=memory)
        resources.enter_context(pool)
        plan.prepare(pool, resources)
        load_plotting()
        yield Session(plan, folder, pool, shows_progress)


def _tidy(folder: Path) -> None:
    """Keep the record of a search that began, without its copy of the data or its checkpoints."""
    if not (folder / JOURNAL_NAME).exists():
        shutil.rmtree(folder)
        return
    for path in folder.iterdir():
        if path.name not in (JOURNAL_NAME, LOG):
            path.unlink()
