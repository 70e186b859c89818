"""Turns study files into deployments of the retune flow, each named after its study."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.schedules import Schedule
from prefect.types.entrypoint import EntrypointType

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.data.scoring import resolve_metric
from prefect_hpo.deployments.flow_runs import load_secret
from prefect_hpo.deployments.schedules import FLOW_NAME, check_schedule, schedule_fields
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.planning import make_plan
from prefect_hpo.hpo_strategies.catalog import checked_spec
from prefect_hpo.study.loading import is_study_file, load_study
from prefect_hpo.study.models import model_specs
from prefect_hpo.study.schema import Study
from prefect_hpo.study.sources import describe
from prefect_hpo.tracking.store import connect, own_mlflow_settings

ENTRY_POINT = "prefect_hpo.flows.retune"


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
            if study.schedule is not None:
                check_schedule(study.schedule)
        if any(other.name == study.name for other in studies.values()):
            raise InputError(
                f"Two of the studies are named {study.name!r}. Give each its own name."
            )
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


def find_deployment(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(f"{FLOW_NAME}/{name}")
    except ObjectNotFound:
        return None


def make_deployment(study: Study, source: str, **placing: Any) -> RunnerDeployment:
    """A study's deployment. `source` becomes the flow's `study` parameter."""
    return RunnerDeployment.from_flow(
        load_flow_from_entrypoint(ENTRY_POINT),
        study.name,
        schedules=[Schedule(**schedule_fields(study.schedule))] if study.schedule else [],
        paused=False,
        parameters={"study": source},
        tags=["prefect-hpo"],
        # Prefect would otherwise store the working directory's git remote, which may hold a token.
        version_type=cast(Any, "prefect:simple"),
        entrypoint_type=EntrypointType.MODULE_PATH,
        **placing,
    )
