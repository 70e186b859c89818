"""Waits for Prefect's server to record a flow, and stops waiting once the server has gone."""

import time
from contextlib import suppress
from typing import Any

from httpx import HTTPStatusError
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.settings import temporary_settings

from prefect_hpo.deployments.servers.prefect_server import (
    configured_api_url,
    embedded_server_died,
    has_lasting_server,
)

LONGEST_WAIT_SECONDS = 60.0
POLL_SECONDS = 0.1
GRACE_SECONDS = 20.0
RETRY_SECONDS = 1.0


def wait_until_recorded(last: State[Any]) -> None:
    """Wait for a server that stops with this process, or it would lose task runs.

    Events are recorded in order, so the flow's `last` task stands for all.
    """
    # With no address, the caller's own flow runs on Prefect's temporary server.
    if configured_api_url() and has_lasting_server():
        return
    task_run_id = last.state_details.task_run_id
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    # The search is safe in MLflow by now, so a server that has gone away is no reason to fail.
    with suppress(Exception), get_client(sync_client=True) as client:
        while task_run_id and time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                if (state := client.read_task_run(task_run_id).state) and state.is_final():
                    return
            time.sleep(POLL_SECONDS)


def prefect_answers(*, patient: bool) -> bool:
    """Whether the server is up. Prefect's own retries take one to six minutes to find out."""
    deadline = time.monotonic() + patient * GRACE_SECONDS
    waits = {"timeout": GRACE_SECONDS / 2}
    with temporary_settings({"client.max_retries": 0}), get_client(waits, True) as client:
        while (error := client.api_healthcheck()) is not None:
            if isinstance(error, HTTPStatusError) and error.response.status_code < 500:
                break
            if time.monotonic() >= deadline or embedded_server_died():
                return False
            time.sleep(RETRY_SECONDS)
    return True
