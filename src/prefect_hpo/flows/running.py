"""The body of every search flow: the loop, then whatever the plan does with its winner."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from prefect.runtime import flow_run

from prefect_hpo import tasks
from prefect_hpo.flows.progress import Progress
from prefect_hpo.flows.recording import wait_until_recorded
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.review import review, unfinished
from prefect_hpo.flows.session import Session
from prefect_hpo.hpo_strategies.loop import run_loop
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.tasks.steps import TaskSteps
from prefect_hpo.tracking.journal import JOURNAL_NAME, Journal
from prefect_hpo.tracking.run_writer import RunWriter


def run_search(session: Session) -> SearchResult:
    plan, pool = session.plan, session.pool
    pool.wait_until_ready()
    header = plan.header()
    with Journal(session.folder / JOURNAL_NAME, header) as journal:
        search = Search(plan.strategy, plan.limits, time.monotonic, journal.append)
        ledger = search.ledger
        writer = RunWriter(plan.client, header, ledger, flow_run.get_id())
        try:
            with Progress(search, header, shown=session.shows_progress):
                last_round = run_loop(search, TaskSteps(search, pool))
            _require_a_winner(ledger)
            result = plan.finish(pool, writer, ledger, last_round)
            writer.name_winner(result.best_trial, result.best_params)
        except BaseException as error:
            # Prefect waits for running tasks before it leaves the flow, and they wait for workers.
            pool.close()
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            with suppress(Exception):
                _report(writer, journal, status, unfinished(writer, error), None)
            raise
        write_up = review(writer, result, plan.evidence)
        _report(writer, journal, "FINISHED", write_up, plan.evidence.last_step or last_round)
    return result


def _report(*arguments: Any) -> None:
    state = tasks.report(*arguments, return_state=True)
    wait_until_recorded(state)
    state.result()


def _require_a_winner(ledger: Ledger) -> None:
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
    raise SearchError(f"{which} failed ({len(errors)} in all). The commonest cause:\n{cause}")
