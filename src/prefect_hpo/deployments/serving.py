"""Runs studies' schedules from this process, on the configured server or a local one."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from prefect.runner import Runner

from prefect_hpo.core.errors import InputError
from prefect_hpo.deployments import definitions
from prefect_hpo.deployments.schedules import next_due
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer
from prefect_hpo.deployments.servers.prefect_server import (
    configured_api_url,
    configured_ui_url,
    prefect_api,
    wait_for_api,
)

DEFAULT_PORT = 4200


def serve_studies(paths: Sequence[Path], port: int | None = None) -> None:
    """Run the schedules until Ctrl-C or SIGTERM. Each run reads its study's file anew."""
    studies = definitions.load_studies(paths)
    for path, study in studies.items():
        if study.schedule is None:
            raise InputError(
                f'{path.name} has no schedule. Add one, as in schedule: {{cron: "0 3 * * *"}}.'
            )
    with ExitStack() as held:
        pages = configured_ui_url()
        if configured_api_url() is None:
            server = EmbeddedServer(full=True, port=DEFAULT_PORT if port is None else port)
            held.callback(server.leave)
            pages = server.url
        if port and not str(pages).endswith(f":{port}"):
            raise InputError(f"Prefect is already at {pages}. Leave out --prefect-port.")
        held.enter_context(prefect_api())
        for path, study in studies.items():
            with definitions.naming(path):
                definitions.check_study(study)
        wait_for_api()
        with definitions.connected() as client:
            for study in studies.values():
                existing = definitions.find_deployment(client, study.name)
                if existing is not None and existing.work_pool_name:
                    raise InputError(
                        f"{study.name!r} is deployed on the work pool {existing.work_pool_name!r}. "
                        "Delete that deployment first, or serve the study under another name."
                    )
        # Runs inherit this. Each prints its decision; the full log is in Prefect's UI.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
        # Each study may have one run going and one waiting, and a third is skipped at once.
        runner = Runner(name="prefect-hpo", limit=3 * len(studies))
        for path, study in studies.items():
            runner.add_deployment(definitions.make_deployment(study, str(path)))
            assert study.schedule is not None
            due = next_due(study.schedule, datetime.now(UTC))
            print(f"{study.name}: next run at {due:%Y-%m-%d %H:%M:%S} UTC")
        print(f"Serving. Prefect's pages: {pages}/deployments\nPress Ctrl-C to stop.", flush=True)
        # The runner's own handler cancels runs that are under way, then pauses the schedules.
        signal.signal(signal.SIGINT, runner.handle_sigterm)
        asyncio.run(runner.start())
