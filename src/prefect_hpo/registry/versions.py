"""A study's registered model: its versions and aliases."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow.artifacts
import mlflow.pyfunc
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from prefect_hpo.study.errors import InputError, unknown
from prefect_hpo.study.home import home

CHAMPION = "champion"
CHALLENGER = "challenger"
PINNED_TAG = "hpo.pinned"
REPLACED_TAG = "hpo.replaced"


class Registry:
    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.name = client, name

    def model(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def aliased(self, alias: str) -> ModelVersion | None:
        model = self.model()
        number = None if model is None else model.aliases.get(alias)
        return None if number is None else self.client.get_model_version(self.name, str(number))

    def version(self, reference: str) -> ModelVersion:
        """The version with this number or alias, or an `InputError` that says what there is."""
        if (model := self.model()) is None:
            names = [each.name for each in self.client.search_registered_models()]
            if not names:
                raise InputError(f"No model is registered as {self.name!r}. Run `tune` first.")
            raise unknown("model", self.name, names)
        number = str(model.aliases.get(reference, reference))
        try:
            return self.client.get_model_version(self.name, number)
        except MlflowException:
            latest = max((int(each.version) for each in model.latest_versions), default=0)
            what = f"version {reference}" if reference.isdecimal() else reference
            raise InputError(
                f"{self.name!r} has no {what}. Its latest version is {latest}."
            ) from None

    def register(self, folder: Path, run_id: str, experiment_id: str) -> ModelVersion:
        """Upload a saved model as the run's one version."""
        for version in self.client.search_model_versions(f"run_id = '{run_id}'"):
            return version
        logged = self.client.create_logged_model(experiment_id, "model", source_run_id=run_id)
        self.client.log_model_artifacts(logged.model_id, str(folder))
        self.client.finalize_logged_model(logged.model_id, "READY")
        with self.lock():
            if self.model() is None:
                self.client.create_registered_model(self.name)
            # A `models:/` source would be looked up through MLflow's global tracking URI.
            return self.client.create_model_version(
                self.name, logged.artifact_location, run_id, model_id=logged.model_id
            )

    def lock(self) -> FileLock:
        return FileLock(home("locks") / f"model-{self.name}.lock")

    def describe(self, version: ModelVersion, text: str, tags: Mapping[str, object]) -> None:
        self.client.update_model_version(self.name, str(version.version), text)
        for key, value in tags.items():
            if value is not None:
                self.client.set_model_version_tag(self.name, str(version.version), key, str(value))

    def set_alias(self, alias: str, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(version.version))

    def crown(self, version: ModelVersion, replaced: ModelVersion | None) -> None:
        """Move `champion`. The caller holds the lock, and has read `replaced` under it."""
        if replaced is not None:
            number = str(version.version)
            self.client.set_model_version_tag(
                self.name, number, REPLACED_TAG, str(replaced.version)
            )
        self.set_alias(CHAMPION, version)

    @contextmanager
    def downloaded(self, version: ModelVersion) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(
                mlflow.artifacts.download_artifacts(
                    version.source, dst_path=scratch, tracking_uri=self.client.tracking_uri
                )
            )


def load_tuned_model(folder: Path) -> Any:
    """The `TunedModel` in a saved model, running the code that was saved with it."""
    return mlflow.pyfunc.load_model(str(folder)).unwrap_python_model()
