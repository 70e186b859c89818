"""The one way in: every kind of search, new or resumed, is run by `run_study`."""

import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import cast

from prefect_hpo.core.errors import InputError, SuspectTableError
from prefect_hpo.core.home import write_whole
from prefect_hpo.core.tags import Tag
from prefect_hpo.engine.attempts import reporting_failure, without_search
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.table_plan import TablePlan
from prefect_hpo.engine.orchestrator import Orchestrator
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.planning import SKLEARN_CONFIG, kind_of, make_header, make_plan
from prefect_hpo.engine.search_folder import SearchFolder, clear_older, wording_a_full_disk
from prefect_hpo.engine.searching import Request, Session
from prefect_hpo.engine.snapshot import build_digest, save_snapshot
from prefect_hpo.engine.spares import Spares
from prefect_hpo.engine.unfinished import EarlierSearch, retried_search
from prefect_hpo.engine.watch import after_rollback, note_health, roll_back_if_beaten
from prefect_hpo.registry.stored import RegistryShelf
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.report.results import SearchResult, TuneResult
from prefect_hpo.report.review import load_plotting
from prefect_hpo.study.schema import SearchSettings, Study
from prefect_hpo.tracking.journal import first_line
from prefect_hpo.tracking.store import own_mlflow_settings, unless_down
from prefect_hpo.tracking.study_lock import study_lock
from prefect_hpo.workers.cluster.connection import require_dask
from prefect_hpo.workers.local_pool import LocalPool, core_count
from prefect_hpo.workers.pool import Pool
from prefect_hpo.workers.worker import save_work


def run_study(study: SearchSettings, request: Request) -> SearchResult:
    """Plan a study, search, and finish with its winner.

    A study with a champion first waits for its lock, so that the table and the history that it
    reads are fresh, and its end is announced.
    """

    @cache
    def say_waiting() -> None:
        print(f"Waiting for another run of {study.name} to end.", file=sys.stderr, flush=True)

    with own_mlflow_settings():
        if request.inner or not study.has_champion:
            return _search(study, request, [])
        lock = study_lock(study.name, request.client, say_waiting, yields=request.if_changed)
        with reporting_failure(study.name, request) as search_ids, lock as is_ours:
            if is_ours:
                result = _search(study, request, search_ids)
            else:
                reason = "Another run is already waiting, and will read newer data."
                result = without_search(cast(Study, study), request, reason)
    request.orchestrator.announce(cast(TuneResult, result))
    return result


def _search(study: SearchSettings, request: Request, search_ids: list[str]) -> SearchResult:
    began, orchestrator = time.monotonic(), request.orchestrator
    try:
        plan, inputs = _watched_plan(study, request)
    except SuspectTableError as error:
        if not _has_champion(study, request):
            raise
        return without_search(cast(Study, study), request, str(error), findings=error.findings)
    reason = kind_of(study).reason_to_skip(plan, inputs) if request.if_changed else None
    if reason:
        review, seconds = cast(TablePlan, plan).review, time.monotonic() - began
        # The same suspect table is held again, so that the holds pile up.
        return without_search(
            cast(Study, study),
            request,
            review.doubt or reason,
            cast(TablePlan, plan),
            seconds,
            review.findings,
        )
    if request.plan is None:
        earlier = retried_search(plan, request.client(), orchestrator.flow_run(), orchestrator.warn)
        if earlier is not None:
            plan, request = earlier.continued_by(plan), replace(request, earlier=earlier)
    search_ids.append(request.earlier.folder.search_id if request.earlier else uuid.uuid4().hex)
    plan = _with_nested_scores(plan, inputs, request)
    with open_session(plan, request, search_ids[-1]) as session:
        return orchestrator.run_search(session)


def _with_nested_scores(plan: Plan, inputs: Inputs, request: Request) -> Plan:
    """The plan with the holdout score of each inner search, if it has any that have not run."""
    if "nested_scores" in plan.inputs:
        return plan
    plans = [make_plan(each) for each in kind_of(plan.study).inner_searches(plan, inputs)]
    if not plans:
        return plan

    def search_each(orchestrator: Orchestrator) -> list[float]:
        inner = Request(orchestrator, request.shows_progress, inner=True, client=request.client)
        results = (run_study(each.study, replace(inner, plan=each)) for each in plans)
        return [cast(float, cast(TuneResult, result).holdout_score) for result in results]

    scores = request.orchestrator.run_nested(search_each)
    return replace(plan, inputs={**plan.inputs, "nested_scores": scores})


def _has_champion(study: SearchSettings, request: Request) -> bool:
    if request.inner or not (isinstance(study, Study) and study.registers):
        return False
    registry = Registry(request.client(), study.name)
    return unless_down(request.client(), lambda: registry.aliased(CHAMPION) is not None, False)


def _watched_plan(study: SearchSettings, request: Request) -> tuple[Plan, Inputs]:
    """The plan, once the health of the champion that it met is noted and acted on."""
    new_inputs = partial(
        Inputs, study, request.client, request.orchestrator.secret, is_forced=request.is_forced
    )
    inputs = new_inputs()
    plan = request.plan or make_plan(inputs)
    if request.plan or not isinstance(plan, TablePlan) or (health := plan.review.health) is None:
        return plan, inputs
    shelf, rows, restored = cast(RegistryShelf, inputs.shelf), inputs.saved["rows"], None
    unless_down(request.client(), partial(note_health, shelf.registry, health), None)
    if request.is_scheduled and not plan.review.findings:
        restored = unless_down(
            request.client(), partial(roll_back_if_beaten, shelf, rows, plan.study), None
        )
    if restored is not None:
        health, inputs = after_rollback(health, restored[1]), new_inputs()
        inputs.saved["rows"] = rows
        plan = cast(TablePlan, make_plan(inputs))
        plan = replace(plan, review=replace(plan.review, health=health))
    if health.degraded:
        request.orchestrator.announce_health(study.name, health, restored and restored[0])
    return plan, inputs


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
        for pattern in ("checkpoint-*", "refit-*"):  # They are trained again, as elsewhere.
            folder.remove(pattern)
        folder.note(build=build_digest())
    study = plan.study
    try:
        if not folder.snapshot.exists():
            save_snapshot(folder.snapshot, study.without_addresses(), plan.inputs)
        with study.code.pickling():
            save_work(
                plan.work, folder.path, study.code.import_path, plan.inputs.get(SKLEARN_CONFIG)
            )
    except OSError:
        raise
    except Exception as error:
        raise InputError(
            f"The model, metric or objective cannot be saved ({error}), so no worker can run it. "
            "Keep open files, locks and connections out of it, or make them inside it."
        ) from None


def _open_pool(plan: Plan, folder: SearchFolder, spares: Spares, resources: ExitStack) -> Pool:
    study, memory, threads = plan.study, plan.study.worker_memory, plan.threads
    if study.cluster is None:
        # A resumed search may have begun on a cluster, or on a larger machine.
        count = min(plan.problem.workers, study.workers or core_count())
        pool = LocalPool(
            folder.path, count, spares.workers, quiet=plan.quiet, memory=memory, threads=threads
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
