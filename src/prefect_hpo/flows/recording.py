"""Waits for Prefect's server to record a flow's task runs, which reach it as events."""

import time
from contextlib import suppress
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound

LONGEST_WAIT_SECONDS = 60.0
POLL_SECONDS = 0.1


def wait_until_recorded(last: State[Any]) -> None:
    """A server that stops with this process would lose the task runs that it has not reached.

    Events are recorded in order, so the flow's `last` task stands for all.
    """
    task_run_id = last.state_details.task_run_id
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    # The search is safe in MLflow by now, so a server that has gone away is no reason to fail.
    with suppress(Exception), get_client(sync_client=True) as client:
        while task_run_id and time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                if (state := client.read_task_run(task_run_id).state) and state.is_final():
                    return
            time.sleep(POLL_SECONDS)
