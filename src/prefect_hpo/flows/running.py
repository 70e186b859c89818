"""The body of every search flow: the loop, then whatever the plan does with its winner."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial

from prefect import get_run_logger

from prefect_hpo import tasks
from prefect_hpo.flows.plans.alternatives import log_alternatives
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.recovery import remains
from prefect_hpo.flows.recovery.beginnings import resume_command
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.reviewing.progress import Progress
from prefect_hpo.flows.reviewing.review import unfinished
from prefect_hpo.flows.servers.recording import prefect_answers, wait_until_recorded
from prefect_hpo.flows.session import Session, wording_a_full_disk
from prefect_hpo.hpo_strategies.loop import run_loop
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.study.errors import SearchError, TrialsFailedError
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.tasks.steps import TaskSteps
from prefect_hpo.tracking.journal import Journal
from prefect_hpo.tracking.outages import is_outage, note_state, patiently, seems_down
from prefect_hpo.tracking.parents import ATTEMPT_TAG, HOLDER_TAG, HOPELESS_TAG
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.store import public_uri
from prefect_hpo.training.base_pool import Pool

Loop = Callable[[Search, Pool], object]


def run_tasks(search: Search, pool: Pool) -> object:
    run_loop(search, steps := TaskSteps(search, pool))
    return steps.loose_ends


def run_search(session: Session, loop: Loop = run_tasks) -> SearchResult:
    plan, pool, folder = session.plan, session.pool, session.folder
    flow_run_id, attempt = session.note_flow_run()
    remains.close_flow_runs_in(folder)
    remains.close_dead_flow_runs(folder.name)
    pool.wait_until_ready()
    with Journal(folder.journal) as journal:
        search = _replayed(session, journal)
        tags = {HOLDER_TAG: folder.record.holder, "hpo.flow_run_id": flow_run_id}
        on_open = partial(_on_open, session, copy_context())
        if seems_down(plan.client):
            _say(session, f"MLflow at {public_uri(plan.client)} does not answer. Searching on.")
        writer = RunWriter(
            plan.client, journal, search.ledger, {**tags, ATTEMPT_TAG: str(attempt)}, on_open
        )
        try:
            with wording_a_full_disk(folder):
                with Progress(search, journal.header, shown=session.shows_progress):
                    last_round = loop(search, pool)
                    search.end()
                pool.free(search.held_checkpoints())
                session.is_hopeless = not search.ledger.ranked()
                _require_a_winner(plan, search.ledger)
                return _finish(session, writer, last_round)
        except BaseException as error:
            # Prefect waits for running tasks before it leaves the flow, and they wait for workers.
            pool.close()
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            summary = unfinished(writer, error).summary
            writer.give_up(status, summary, {HOPELESS_TAG: "true" if session.is_hopeless else None})
            session.lost_prefect = session.lost_prefect or not prefect_answers(patient=False)
            raise


def _replayed(session: Session, journal: Journal) -> Search:
    plan, pool = session.plan, session.pool
    search = Search(plan.strategy, plan.limits, time.monotonic, journal.append)
    if journal.lost_lines:
        line = len(journal.past) + 2
        _say(session, f"Line {line} of the journal is damaged, so the search goes on from there.")
    search.replay(journal.past)
    journal.past = []
    pool.free(search.free_checkpoints())
    if plan.needs == "checkpoints" and search.ledger.end_reason is None:
        _restore_checkpoints(pool, search.ledger, search.held_checkpoints())
    return search


def _restore_checkpoints(pool: Pool, ledger: Ledger, held: list[int]) -> None:
    """Weights that passed through other parameters can only be made again by the same steps.

    Any other job that finds no checkpoint trains from the start.
    """
    missing: set[int] = set()
    at: int | None
    for at in held:
        while at is not None and at not in missing and not pool.has_checkpoint(at):
            missing.add(at)
            at = ledger.jobs[at].parent
    for number in sorted(missing):
        pool.fit(ledger.jobs[number], lambda seconds: None)
    pool.free(missing.difference(held))


def _on_open(session: Session, context: Context, run_id: str) -> None:
    """On the writer's thread, so that MLflow holds nothing up."""
    plan = session.plan
    session.folder.note(run_id=run_id, tracking_uri=public_uri(plan.client), taken_from=None)
    with suppress(Exception):
        if plan.earlier and plan.earlier.run and not plan.earlier.is_here:
            context.run(remains.close_flow_run_of, plan.earlier.run.data.tags)
        context.run(remains.close_dead_runs, plan.client, plan.study.name, in_prefect=True)


def _finish(session: Session, writer: RunWriter, after: object) -> SearchResult:
    """Each step is safe to repeat, here after a failed call and in `resume` after a kill."""
    plan = session.plan

    def finish() -> SearchResult:
        result = plan.finish(session.pool, writer, writer.ledger, after)
        writer.name_winner(result.best_trial, result.best_params)
        log_alternatives(writer, result.alternatives)
        session.lost_prefect = session.lost_prefect or not prefect_answers(patient=True)
        write_up, in_prefect = plan.write_up(writer, result), not session.lost_prefect
        last_step = plan.evidence.last_step or after
        state = tasks.report(writer, write_up, last_step, in_prefect=in_prefect, return_state=True)
        if in_prefect:
            wait_until_recorded(state)
        state.result()
        return result

    try:
        return patiently(finish, lambda: writer.trials.written)
    except Exception as error:
        if not is_outage(error) or "or disk is full" in str(error):
            raise
        note_state(writer.client, is_up=False)
        model = session.folder.model
        kept = f", and the model is kept in {model}" if model.exists() else ""
        raise SearchError(
            f"MLflow at {writer.tracking_uri} cannot be written to. Every trial is saved{kept}. "
            f"Once MLflow is back, run: {resume_command(session.folder.name)}"
        ) from None


def _say(session: Session, warning: str) -> None:
    get_run_logger().warning("%s", warning)
    if session.shows_progress:
        print(warning, file=sys.stderr)


def _require_a_winner(plan: Plan, ledger: Ledger) -> None:
    if ledger.ranked():
        return
    if ledger.leader is not None:
        measures = ledger.outcome(ledger.leader).measures
        nearest = ", ".join(f"{n} {measures[n]:.3g}" for n in ledger.problem.constraints)
        raise SearchError(
            f"No trial met the constraints; the nearest had {nearest}. Loosen them, or widen the "
            "space toward smaller models."
        )
    errors = [trial.error for trial in ledger.trials.values() if trial.error]
    if not errors:
        raise SearchError("No trial finished in time. Raise the timeout, or use a quicker model.")
    cause, _ = Counter(error.partition("\n\n")[0] for error in errors).most_common(1)[0]
    which = "Every trial" if len(errors) == len(ledger.trials) else "No trial finished, and some"
    failure = TrialsFailedError(
        f"{which} failed ({len(errors)} in all). The commonest cause:\n{cause}"
    )
    full = ledger.problem.resource.high
    failure.failed = [(plan.own_params(t.params, full), t.error) for t in ledger.closed if t.error]
    raise failure
