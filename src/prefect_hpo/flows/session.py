"""What one search holds while it runs: a folder, a snapshot and the workers."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect.context import FlowRunContext

from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.pools import open_pool
from prefect_hpo.flows.recovery.beginnings import resume_command
from prefect_hpo.flows.recovery.sameness import code_digests
from prefect_hpo.flows.recovery.search_folder import SearchFolder, clear_older
from prefect_hpo.flows.recovery.unfinished import EarlierSearch
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.reviewing.review import load_plotting
from prefect_hpo.study.errors import InputError, SearchError
from prefect_hpo.tracking.journal import first_line
from prefect_hpo.tracking.parents import HOLDER_TAG
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.snapshot import save_snapshot, write_whole

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Session:
    """Opaque to Prefect, so that neither data nor credentials become a flow parameter.

    `outcome` is what the search gave or raised, for when Prefect is not there to pass it on.
    """

    __slots__ = (
        "folder",
        "is_hopeless",
        "lost_prefect",
        "outcome",
        "plan",
        "pool",
        "shows_progress",
    )

    def __init__(self, plan: Plan, folder: SearchFolder, pool: Pool, shows_progress: bool) -> None:
        self.plan, self.folder, self.pool = plan, folder, pool
        self.shows_progress = shows_progress
        self.is_hopeless = self.lost_prefect = False
        self.outcome: SearchResult | BaseException | None = None

    def note_flow_run(self) -> tuple[str, int]:
        """Its id and attempt, kept so that it can be closed if this process is killed."""
        context = FlowRunContext.get()
        assert context is not None and context.flow_run is not None
        run_id, attempt = str(context.flow_run.id), max(context.flow_run.run_count, 1)
        self.folder.note(flow_runs={**self.folder.record.flow_runs, run_id: attempt})
        return run_id, attempt


@contextmanager
def open_session(plan: Plan, *, shows_progress: bool = False) -> Iterator[Session]:
    """The search can be resumed from the moment that its journal exists until it has finished."""
    folder = SearchFolder(plan.study.name, plan.search_id)
    with folder.held(), wording_a_full_disk(folder):
        session = None
        try:
            with ExitStack() as resources:
                _furnish(folder, plan)
                pool = open_pool(plan, folder.path, resources)
                plan.prepare(pool, resources)
                if not folder.journal.exists():
                    write_whole(folder.journal, first_line(header := plan.header()))
                    folder.note(began=header.started)
                load_plotting()
                yield (session := Session(plan, folder, pool, shows_progress))
        except BaseException:
            if not folder.is_resumable or (session and session.is_hopeless):
                _settle(folder, session, finished=False)
            raise
        clear_older(folder.name, folder.record.began)
        _settle(folder, session, finished=True)


def _settle(folder: SearchFolder, session: Session | None, *, finished: bool) -> None:
    if session is not None:
        still_open = folder.record.flow_runs if session.lost_prefect else {}
        folder.note(flow_runs=still_open, finished=finished)
    folder.clear()


def _furnish(folder: SearchFolder, plan: Plan) -> None:
    earlier: EarlierSearch | None = plan.earlier
    if earlier is not None and earlier.is_here:
        if not folder.is_resumable:
            raise InputError(f"Nothing to resume: a search of {folder.name!r} has just finished.")
        folder.remove("*.draft")
        return
    folder.clear()
    folder.note()
    if earlier is not None:
        assert earlier.run is not None and earlier.journal_copy is not None
        folder.note(taken_from=earlier.run.data.tags[HOLDER_TAG], began=earlier.began)
        write_whole(folder.journal, earlier.journal_copy)
    try:
        save_snapshot([plan.work, code_digests(plan.study), plan], folder.snapshot)
    except OSError:
        raise
    except Exception as error:
        what = "model or metric" if plan.kind == "table" else "objective"
        raise InputError(
            f"The {what} cannot be saved ({error}), so no worker can run it. Keep open files, "
            "locks and connections out of it, or make them inside it."
        ) from None


@contextmanager
def wording_a_full_disk(folder: SearchFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # SQLite's error reaches us inside one of MLflow's.
        if getattr(error, "errno", None) not in _NO_ROOM and "or disk is full" not in str(error):
            raise
        place = getattr(error, "filename", None) or folder.path
        then = f"run: {resume_command(folder.name)}" if folder.is_resumable else "start again."
        raise SearchError(
            f"The disk is full, or a quota is reached, at {place}. Free some space, then {then}"
        ) from None
