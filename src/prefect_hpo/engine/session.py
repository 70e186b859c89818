"""What one search holds while it runs: a folder, a snapshot and the workers."""

import errno
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.home import write_whole
from prefect_hpo.core.tags import Tag
from prefect_hpo.engine.orchestrator import Orchestrator
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.planning import kind_of, make_header
from prefect_hpo.engine.search_folder import SearchFolder, clear_older, resume_command
from prefect_hpo.engine.snapshot import build_digest, save_snapshot
from prefect_hpo.engine.spares import Spares
from prefect_hpo.engine.unfinished import EarlierSearch
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.report.review import load_plotting
from prefect_hpo.tracking.journal import first_line
from prefect_hpo.tracking.outages import Client
from prefect_hpo.tracking.store import connect
from prefect_hpo.workers.cluster.connection import require_dask
from prefect_hpo.workers.local_pool import LocalPool, core_count
from prefect_hpo.workers.pool import Pool
from prefect_hpo.workers.worker import save_work

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Request:
    """How a study is to be run, and what its caller has made ready.

    With `if_changed`, a search that would find nothing new is skipped. If `unattended`, a failure
    gets an MLflow run even before a search begins. An `inner` search is one of several that make
    up a larger job, and so is neither locked nor announced. `plan` may continue an `earlier`
    search. `on_begun` is called once the search can be resumed.
    """

    orchestrator: Orchestrator
    shows_progress: bool = False
    if_changed: bool = False
    unattended: bool = False
    inner: bool = False
    plan: Plan | None = None
    earlier: EarlierSearch | None = None
    spares: Spares = field(default_factory=Spares)
    on_begun: Callable[[], None] = lambda: None
    client: Callable[[], Client] = field(default_factory=lambda: cache(connect))


@dataclass
class Session:
    """A search whose files and workers are ready. It `is_hopeless` if no trial can win."""

    plan: Plan
    request: Request
    folder: SearchFolder
    pool: Pool
    fresh: FreshProcess | None
    began: float = field(default_factory=time.time)
    is_hopeless: bool = False


def new_search_id(request: Request) -> str:
    return request.earlier.folder.search_id if request.earlier else uuid.uuid4().hex


@contextmanager
def open_session(plan: Plan, request: Request, search_id: str) -> Iterator[Session]:
    """Hold a search's folder and workers. It can be resumed once its journal exists."""
    folder, began = SearchFolder(plan.study.name, search_id), time.time()
    with folder.held(), wording_a_full_disk(folder):
        session = None
        try:
            with ExitStack() as resources:
                _furnish(folder, plan, request.earlier)
                pool = _open_pool(plan, folder, request.spares, resources)
                fresh = None
                if plan.registers:
                    fresh = resources.enter_context(request.spares.take_fresh())
                kind_of(plan.study).check(plan, pool)
                if not folder.journal.exists():
                    caller = request.orchestrator.flow_run()
                    header = make_header(plan, search_id, caller.id if caller else None)
                    write_whole(folder.journal, first_line(header))
                    folder.note(began=header.started)
                load_plotting()
                request.on_begun()
                session = Session(plan, request, folder, pool, fresh, began)
                yield session
        except BaseException:
            if not folder.is_resumable or (session and session.is_hopeless):
                _settle(folder, session, finished=False)
            raise
        clear_older(folder.name, folder.record.began)
        _settle(folder, session, finished=True)


def _settle(folder: SearchFolder, session: Session | None, *, finished: bool) -> None:
    if session is not None:
        still_open = folder.record.flow_runs if session.request.orchestrator.is_lost else {}
        folder.note(flow_runs=still_open, finished=finished)
    folder.clear()


def _furnish(folder: SearchFolder, plan: Plan, earlier: EarlierSearch | None) -> None:
    if earlier is not None and earlier.is_here:
        if not folder.is_resumable:
            raise InputError(f"Nothing to resume: a search of {folder.name!r} has just finished.")
        folder.remove("*.draft")
    else:
        folder.clear()
        if earlier is not None:
            assert earlier.run is not None and earlier.journal_copy is not None
            folder.note(taken_from=earlier.run.data.tags[Tag.HOLDER], began=earlier.began)
            write_whole(folder.journal, earlier.journal_copy)
    if folder.record.build != build_digest():
        folder.remove("checkpoint-*")  # They are trained again, as on another machine.
        folder.note(build=build_digest())
    study = plan.study
    try:
        if not folder.snapshot.exists():
            save_snapshot(folder.snapshot, study.without_addresses(), plan.inputs)
        with study.code.pickling():
            save_work(plan.work, folder.path, study.code.import_path)
    except OSError:
        raise
    except Exception as error:
        raise InputError(
            f"The model, metric or objective cannot be saved ({error}), so no worker can run it. "
            "Keep open files, locks and connections out of it, or make them inside it."
        ) from None


def _open_pool(plan: Plan, folder: SearchFolder, spares: Spares, resources: ExitStack) -> Pool:
    study, memory = plan.study, plan.study.worker_memory
    if study.cluster is None:
        # A resumed search may have begun on a cluster, or on a larger machine.
        count = min(plan.problem.workers, study.workers or core_count())
        pool = LocalPool(
            folder.path,
            count,
            spares.workers,
            quiet=plan.quiet,
            memory=memory,
            threads=plan.threads,
        )
        spares.end_workers()
        return resources.enter_context(pool)
    require_dask()
    from prefect_hpo.workers.cluster.pool import DaskPool

    code = study.code.files(dict(study), with_loaded=True)
    most = min(filter(None, [study.workers, plan.problem.trials]), default=None)
    remote = DaskPool(folder.path, study.cluster, code, most=most, memory=memory)
    resources.enter_context(remote)
    remote.wait_until_ready()  # Unfit workers are bad input, refused before a search begins.
    return remote


@contextmanager
def wording_a_full_disk(folder: SearchFolder) -> Iterator[None]:
    """Turn a full disk's error into one that says what to do."""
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
