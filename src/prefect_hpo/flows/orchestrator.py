"""Runs the engine's searches on Prefect: in the calling flow, or each in a flow of its own."""

import sys
from collections.abc import Callable
from typing import Any

from prefect import flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.exceptions import Abort
from prefect.task_runners import ThreadPoolTaskRunner

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.deployments import flow_runs
from prefect_hpo.deployments.prefect_private import drop_unsent_events
from prefect_hpo.deployments.run_page import RunPage
from prefect_hpo.deployments.servers import prefect_server
from prefect_hpo.engine.orchestrator import Loop, Orchestrator, ReadySearch, Steps
from prefect_hpo.engine.search_folder import resume_command
from prefect_hpo.report.results import SearchResult, TuneResult
from prefect_hpo.report.review import WriteUp
from prefect_hpo.study.sources import describe
from prefect_hpo.tasks.steps import propose, refit, register, report, run_tasks, score_holdout
from prefect_hpo.tracking.run_writer import RunWriter


def flow_name(title: str) -> str:
    return f"hpo-{title.replace('_', '-')}"


class InThisFlow:
    """The orchestrator whose tasks run in the flow that calls it."""

    flow_run = staticmethod(flow_runs.current)
    flow_run_url = staticmethod(flow_runs.url)
    close_flow_run = staticmethod(flow_runs.close)
    secret = staticmethod(flow_runs.load_secret)
    showing = RunPage
    announce_health = staticmethod(flow_runs.announce_health)
    announce_failure = staticmethod(flow_runs.announce_failure)

    def __init__(self, loop: Loop = run_tasks) -> None:
        self.steps = Steps(loop, refit, score_holdout, register, propose, self._report)
        self.is_lost = False

    def run_search(self, search: ReadySearch) -> SearchResult:
        try:
            return search.run()
        except BaseException:
            self.is_lost = self.is_lost or not flow_runs.prefect_answers(patient=False)
            raise

    def run_nested(self, searches: Callable[[Orchestrator], list[float]]) -> list[float]:
        @flow(name="hpo-nested-cv", persist_result=False)
        def nested() -> list[float]:
            return searches(InOwnFlow())

        prefect_server.wait_for_api()
        return nested()

    def warn(self, text: str) -> None:
        get_run_logger().warning("%s", text)

    def announce(self, result: TuneResult) -> None:
        flow_runs.announce(result)

    def _report(self, writer: RunWriter, write_up: WriteUp, after: object) -> None:
        self.is_lost = self.is_lost or not flow_runs.prefect_answers(patient=True)
        state = report(writer, write_up, after, in_prefect=not self.is_lost, return_state=True)
        if not self.is_lost:
            flow_runs.wait_until_recorded(state)
        state.result()


class InOwnFlow(InThisFlow):
    """The orchestrator that gives each search a flow, whose result never waits for the server."""

    def run_search(self, search: ReadySearch) -> SearchResult:
        prefect_server.wait_for_api()
        server = f"Prefect at {describe(prefect_server.configured_api_url())}"
        if prefect_server.has_lasting_server() and not flow_runs.prefect_answers(patient=False):
            raise SearchError(
                f"{server} does not answer. Check PREFECT_API_URL, or unset it to use a local "
                f"server. Then run: {resume_command(search.study)}"
            )
        ending = self._ending_of(search)
        if self.is_lost:
            drop_unsent_events()
            warning = f"{server} stopped answering, so its record of this run is cut short."
            print(warning, file=sys.stderr)
        if isinstance(ending, BaseException):
            raise ending
        return ending

    def _ending_of(self, search: ReadySearch) -> SearchResult | BaseException:
        """What the search gave or raised, even if Prefect is not there to pass it on."""
        endings: list[SearchResult | BaseException] = []

        def run_name() -> str:
            search.note_flow_run()  # Prefect asks for the name before it marks the run as running.
            return f"{search.study}-{search.search_id[:6]}"

        @flow(name=flow_name(search.title), flow_run_name=run_name, persist_result=False)
        def own_flow() -> SearchResult:
            try:
                result = InThisFlow.run_search(self, search)
                endings.append(result)
            except BaseException as error:
                endings.append(error)
                raise
            finally:
                if self.is_lost:
                    raise Abort  # The one way out of a flow on which Prefect calls no server.
            return result

        self.is_lost = False
        try:
            return own_flow()
        except (Exception, Abort):
            if not endings:
                raise
        # If the search came to its end, only the flow run's own last step can have failed.
        self.is_lost = self.is_lost or not isinstance(endings[-1], BaseException)
        return endings[-1]

    def announce(self, result: TuneResult) -> None:
        if not self.is_lost:
            super().announce(result)


def require_threads() -> None:
    """Refuse a calling flow whose tasks would run in other processes."""
    context: Any = FlowRunContext.get()
    if context is not None and not isinstance(context.task_runner, ThreadPoolTaskRunner):
        raise InputError(
            f"A search cannot run on {type(context.task_runner).__name__}: its tasks share one "
            "coordinator, and hand fits to worker processes. Remove it, and set `workers`, or "
            "`cluster` for Dask."
        )
