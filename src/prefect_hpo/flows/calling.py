"""Calls a search's flow from this process, so that its result never depends on Prefect's server."""

import sys

from prefect.exceptions import Abort

from prefect_hpo.flows.recovery.beginnings import resume_command
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.flows.servers import recording
from prefect_hpo.flows.servers.prefect_server import (
    configured_api_url,
    has_lasting_server,
    wait_for_api,
)
from prefect_hpo.flows.session import Session
from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.sources import describe


def call_flow(session: Session) -> SearchResult:
    wait_for_api()
    server = f"Prefect at {describe(configured_api_url())}"
    if has_lasting_server() and not recording.prefect_answers(patient=False):
        raise SearchError(
            f"{server} does not answer. Check PREFECT_API_URL, or unset it to use a local server. "
            f"Then run: {resume_command(session.folder.name)}"
        )
    try:
        return session.plan.flow()(session)
    except (Exception, Abort):
        if session.outcome is None:
            raise
    # The search came to its end, and only the flow run's own last step can have failed.
    if isinstance(outcome := session.outcome, SearchResult):
        session.lost_prefect = True
    if session.lost_prefect:
        recording.drop_unsent_events()
        recording.abandoned_flow_runs.update(session.folder.record.flow_runs)
        print(
            f"{server} stopped answering, so its record of this run is cut short.", file=sys.stderr
        )
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
