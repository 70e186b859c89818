"""Deploys studies to a work pool, once sure that its workers will find all that they need."""

import io
import ipaddress
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from ruamel.yaml import YAML

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.home import home
from prefect_hpo.data.reading import FUNCTION
from prefect_hpo.deployments import definitions
from prefect_hpo.deployments.schedules import CHECK_FLOW_NAME
from prefect_hpo.deployments.servers.prefect_server import configured_api_url
from prefect_hpo.study.schema import Study
from prefect_hpo.study.sources import SqlSource, describe, has_inline_secret
from prefect_hpo.tracking.store import connect, find_experiment, own_mlflow_settings

_OR_SHARED = "If the workers see this machine's files at the same paths, add --shared-disk."
_STORE_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")


def deploy_studies(
    paths: Sequence[Path], pool: str, *, shared_disk: bool = False, reads_data: bool = True
) -> list[tuple[Study, UUID]]:
    """Deploy each study file to the work pool, or none unless all pass."""
    studies = definitions.load_studies(paths)
    stores = {name: os.environ[name] for name in _STORE_VARIABLES if os.environ.get(name)}
    for path, study in studies.items():
        with definitions.naming(path):
            refuse_inline_secrets(study)
    check_stores(stores)
    if (api_url := configured_api_url()) is None:
        raise InputError(
            "Set PREFECT_API_URL to the server that the workers poll. To run schedules with no "
            "other set-up, use `prefect-hpo serve`."
        )
    with definitions.connected() as client:
        # Process workers that reach both servers over loopback can only be on this machine.
        tracking = stores.get("MLFLOW_TRACKING_URI", "")
        is_here = _pool_type(client, pool) == "process" and _is_loopback(api_url)
        shared_disk = shared_disk or (is_here and _is_loopback(tracking))
        if not shared_disk:
            require_remote_stores(stores)
    for path, study in studies.items():
        with definitions.naming(path):
            if not shared_disk:
                require_portable(study)
                require_remote_artifacts(study.name)
            definitions.check_study(study, reads_data=reads_data)
    env = {**stores, "PREFECT_HPO_HOME": str(home())} if shared_disk else stores
    made = []
    for path, study in studies.items():
        deployments = definitions.make_deployments(
            study,
            str(path) if shared_disk else contents(study),
            work_pool_name=pool,
            job_variables={"env": env},
        )
        ids = [cast(UUID, each.apply()) for each in deployments]
        made.append((study, ids[0]))
        if study.check is None:
            _remove_check(study.name)
    return made


def _remove_check(name: str) -> None:
    """A check that the study no longer asks for would go on, and might roll back."""
    with definitions.connected() as client:
        if (found := definitions.find_deployment(client, name, CHECK_FLOW_NAME)) is not None:
            client.delete_deployment(found.id)


def contents(study: Study) -> str:
    """The study as YAML, written anew since its file's comments may hold anything."""
    settings = study.model_dump(mode="json", exclude_unset=True, exclude={"folder"})
    text = io.StringIO()
    YAML().dump(settings, text)
    return text.getvalue()


def _pool_type(client: SyncPrefectClient, pool: str) -> str:
    with suppress(ObjectNotFound):
        if pool and "/" not in pool:
            return client.read_work_pool(pool).type
    if names := [each.name for each in client.read_work_pools()]:
        raise unknown("work pool", pool, names)
    raise InputError("There is no work pool. `prefect worker start --pool POOL` creates one.")


def refuse_inline_secrets(study: Study) -> None:
    places = ["data.source"] * has_inline_secret(study.data.source)
    places += ["precedents" for source in study.precedents if source.has_inline_secret]
    if places:
        raise InputError(
            f"{places[0]} spells out what may be a credential, and Prefect shows a deployment's "
            "settings to all its users. Write ${NAME} for a variable in the worker's environment, "
            "or ${secret:name} for a Secret block."
        )


def check_stores(stores: dict[str, str]) -> None:
    """Refuse MLflow addresses that cannot be job variables, used from a temporary directory."""
    for name, uri in stores.items():
        if has_inline_secret(uri):
            raise InputError(
                f"{name} holds a credential, which would be stored in the deployment. Leave it "
                "out, and set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD (for a "
                "database, its driver's own variable) here and in the worker's environment."
            )
        path = uri.removeprefix("sqlite:///").removeprefix("file://").removeprefix("file:")
        if "://" not in path and not path.startswith(("/", "databricks")):
            raise InputError(
                f"{name} is a relative path, and workers start in a temporary directory, so the "
                "registry would be lost. Make it absolute."
            )


def require_remote_stores(stores: dict[str, str]) -> None:
    for name, uri in {"MLFLOW_TRACKING_URI": "", **stores}.items():
        if not uri or _is_on_this_machine(uri):
            raise InputError(
                f"The MLflow registry is on this machine, so workers elsewhere would lose it. Set "
                f"{name} to a server that they can reach. {_OR_SHARED}"
            )


@own_mlflow_settings()
def require_remote_artifacts(name: str) -> None:
    client = connect()
    if str(client.tracking_uri).startswith("databricks"):
        return
    experiment = find_experiment(client, name)
    # Only a tracking server can give a new experiment a place other than this machine's home.
    if experiment is None and str(client.tracking_uri).startswith("http"):
        experiment = client.get_experiment("0")
    if experiment is None or urlsplit(experiment.artifact_location).scheme in ("", "file"):
        raise InputError(
            "MLflow would keep this study's models in a local folder, so each worker would lose "
            "the others'. Use an MLflow server that serves artifacts, or an experiment whose "
            f"artifacts are in a bucket. {_OR_SHARED}"
        )


def require_portable(study: Study) -> None:
    """Refuse a study that needs files of this machine, since only its contents travel."""
    source = study.data.source
    addresses = [str(each.csv or each.storage) for each in study.precedents if not each.mlflow]
    if not (isinstance(source, str) and FUNCTION.fullmatch(source)):
        addresses.append(source.connection if isinstance(source, SqlSource) else source)
    for address in filter(_is_on_this_machine, addresses):
        raise InputError(
            f"{describe(address)} is on this machine, so workers elsewhere cannot read it. Use a "
            f"URL, a bucket or a database. {_OR_SHARED}"
        )
    for file in sorted(study.code.files(study.model_dump()).values()):
        raise InputError(
            f"The study needs {file.name}, which workers elsewhere do not have. Install it as a "
            f"package here and there, or deploy with a prefect.yaml that clones it. {_OR_SHARED}"
        )


def _is_on_this_machine(address: str) -> bool:
    if address.startswith(("${", "databricks")):
        return False
    is_file = "://" not in address or address.lower().startswith(("file:", "sqlite", "duckdb"))
    return is_file or _is_loopback(address)


def _is_loopback(url: str) -> bool:
    with suppress(ValueError):
        host = urlsplit(describe(url)).hostname or ""
        if host == "localhost":
            return True
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return False
