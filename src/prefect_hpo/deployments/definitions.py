"""Turns study files into deployments of retunes and checks, and serves them from this process."""

import asyncio
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, cast

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.runner import Runner
from prefect.schedules import Schedule
from prefect.types.entrypoint import EntrypointType

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.data.scoring import resolve_metric
from prefect_hpo.deployments.flow_runs import load_secret
from prefect_hpo.deployments.schedules import FLOW_NAME, check_schedule, next_due, schedule_fields
from prefect_hpo.deployments.servers import prefect_server
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.planning import make_plan
from prefect_hpo.hpo_strategies.catalog import checked_spec
from prefect_hpo.study import schema
from prefect_hpo.study.loading import is_study_file, load_study
from prefect_hpo.study.models import model_specs
from prefect_hpo.study.schema import Study
from prefect_hpo.study.sources import describe
from prefect_hpo.tracking.store import connect, own_mlflow_settings

DEFAULT_PORT = 4200


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Says which of several study files is at fault."""
    try:
        yield
    except InputError as error:
        text = str(error)
        raise InputError(text if path.name in text else f"{path.name}: {text}") from None


def load_studies(paths: Sequence[Path]) -> dict[Path, Study]:
    """The studies by absolute path, with their schedules checked."""
    studies: dict[Path, Study] = {}
    for given in paths:
        if not is_study_file(given):
            raise InputError(f"{given} is not a study file. Give a .yaml file with a `schedule`.")
        # Links are kept, so that a release behind a `current` link is picked up.
        path = given.expanduser().absolute()
        with naming(path):
            study = load_study(path)
            for key, schedule in {"schedule": study.schedule, "check": study.check}.items():
                if schedule is not None:
                    check_schedule(schedule, key)
        if any(other.name == study.name for other in studies.values()):
            raise InputError(f"Two studies are named {study.name!r}. Give each its own name.")
        studies[path] = study
    return studies


def check_study(study: Study, *, reads_data: bool = True) -> None:
    """Refuse now what the first run would refuse at night."""
    if reads_data:
        with own_mlflow_settings():
            make_plan(Inputs(study, cache(connect), load_secret))
        return
    checked_spec(study.strategy)
    model_specs(study)
    resolve_metric(study.metric, study.code)


@contextmanager
def connected() -> Iterator[SyncPrefectClient]:
    with get_client(sync_client=True) as client:
        if (error := client.api_healthcheck()) is not None:
            raise SearchError(
                f"The Prefect server at {describe(str(client.api_url))} does not answer "
                f"({type(error).__name__}). Start it, or correct PREFECT_API_URL."
            )
        yield client


def find_deployment(
    client: SyncPrefectClient, name: str, flow: str = FLOW_NAME
) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(f"{flow}/{name}")
    except ObjectNotFound:
        return None


def make_deployments(study: Study, source: str, **placing: Any) -> list[RunnerDeployment]:
    """A study's retunes and then any checks. `source` becomes the flows' `study` parameter."""
    schedules = {"retune": study.schedule, **({"check": study.check} if study.check else {})}
    return [
        _deployment(flow, study.name, each, source, placing) for flow, each in schedules.items()
    ]


def _deployment(
    flow: str, name: str, schedule: schema.Schedule | None, source: str, placing: dict[str, Any]
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        load_flow_from_entrypoint(f"prefect_hpo.flows.{flow}"),
        name,
        schedules=[Schedule(**schedule_fields(schedule))] if schedule else [],
        paused=False,
        parameters={"study": source},
        tags=["prefect-hpo"],
        # Prefect would otherwise store the working directory's git remote, which may hold a token.
        version_type=cast(Any, "prefect:simple"),
        entrypoint_type=EntrypointType.MODULE_PATH,
        **placing,
    )


def serve_studies(paths: Sequence[Path], port: int | None = None) -> None:
    """Run the schedules until Ctrl-C or SIGTERM. Each run reads its study's file anew."""
    studies = load_studies(paths)
    for path, study in studies.items():
        if study.schedule is None and study.check is None:
            raise InputError(
                f'{path.name} has no schedule. Add one, as in schedule: {{cron: "0 3 * * *"}}.'
            )
    with ExitStack() as held:
        pages = prefect_server.configured_ui_url()
        if prefect_server.configured_api_url() is None:
            server = EmbeddedServer(full=True, port=DEFAULT_PORT if port is None else port)
            held.callback(server.leave)
            pages = server.url
        if port and not str(pages).endswith(f":{port}"):
            raise InputError(f"Prefect is already at {pages}. Leave out --prefect-port.")
        held.enter_context(prefect_server.prefect_api())
        for path, study in studies.items():
            with naming(path):
                check_study(study)
        prefect_server.wait_for_api()
        with connected() as client:
            for study in studies.values():
                existing = find_deployment(client, study.name)
                if existing is not None and existing.work_pool_name:
                    raise InputError(
                        f"{study.name!r} is deployed on the work pool {existing.work_pool_name!r}. "
                        "Delete that deployment first, or serve the study under another name."
                    )
        # Runs inherit this. Each prints its decision; the full log is in Prefect's UI.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
        # Each study may have one run going and one waiting, a third is skipped at once, and a
        # check goes beside them.
        runner = Runner(name="prefect-hpo", limit=4 * len(studies))
        for path, study in studies.items():
            for deployment in make_deployments(study, str(path)):
                runner.add_deployment(deployment)
            for what, schedule in {"run": study.schedule, "check": study.check}.items():
                if schedule is not None:
                    due = next_due(schedule, datetime.now(UTC))
                    print(f"{study.name}: next {what} at {due:%Y-%m-%d %H:%M:%S} UTC")
        print(f"Serving. Prefect's pages: {pages}/deployments\nPress Ctrl-C to stop.", flush=True)
        # The runner's own handler cancels runs that are under way, then pauses the schedules.
        signal.signal(signal.SIGINT, runner.handle_sigterm)
        asyncio.run(runner.start())
