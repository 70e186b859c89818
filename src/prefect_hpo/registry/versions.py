"""A study's registered model: its versions and aliases."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow.artifacts
import mlflow.pyfunc
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.home import file_lock
from prefect_hpo.core.tags import Tag

CHAMPION = "champion"
CHALLENGER = "challenger"
MOST_ROLLBACKS = 100


class Registry:
    """One registered model in MLflow."""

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
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            latest = max((int(each.version) for each in model.latest_versions), default=0)
            what = f"version {reference}" if reference.isdecimal() else reference
            raise InputError(
                f"{self.name!r} has no {what}. Its latest version is {latest}."
            ) from None

    def register(
        self, folder: Path, run_id: str, experiment_id: str, tags: Mapping[str, str] = {}
    ) -> ModelVersion:
        """Upload a saved model as the run's one version, or by its tags as the one it offers."""
        name = "offered" if Tag.OFFERED in tags else "model"
        if (version := self._only_version(run_id, experiment_id, name)) is not None:
            return version
        logged = self.client.create_logged_model(experiment_id, name, source_run_id=run_id)
        self.client.log_model_artifacts(logged.model_id, str(folder))
        self.client.finalize_logged_model(logged.model_id, "READY")
        with self.lock():
            if self.model() is None:
                self._create()
            # A `models:/` source would be looked up through MLflow's global tracking URI.
            version = self.client.create_model_version(
                self.name, logged.artifact_location, run_id, dict(tags), model_id=logged.model_id
            )
        return self._only_version(run_id, experiment_id, name) or version

    def _only_version(self, run_id: str, experiment_id: str, name: str) -> ModelVersion | None:
        """The run's version, once the doubles that lost replies and kills leave are removed."""
        found = self.client.search_model_versions(f"run_id = '{run_id}'")
        ours = (v for v in found if v.name == self.name)
        alike = (v for v in ours if (Tag.OFFERED in v.tags) == (name == "offered"))
        versions = sorted(alike, key=lambda v: int(v.version))
        for double in versions[1:]:
            self.client.delete_model_version(self.name, str(double.version))
        where = f"source_run_id = '{run_id}'"
        for logged in self.client.search_logged_models([experiment_id], where):
            is_used = versions and versions[0].source == logged.artifact_location
            if logged.name == name and not is_used:
                self.client.delete_logged_model(logged.model_id)
        first = str(versions[0].version) if versions else None
        return None if first is None else self.client.get_model_version(self.name, first)

    def _create(self) -> None:
        try:
            self.client.create_registered_model(self.name)
        except MlflowException:
            if self.model() is None:  # Else another machine was quicker.
                raise

    def lock(self) -> FileLock:
        """The lock against this machine's other searches. MLflow has none for other machines."""
        return file_lock(f"model-{self.name}")

    def describe(self, version: ModelVersion, text: str, tags: Mapping[str, object]) -> None:
        self.client.update_model_version(self.name, str(version.version), text)
        self.tag(version, tags)

    def tag(self, version: ModelVersion, tags: Mapping[str, object]) -> None:
        for key, value in tags.items():
            if value is not None:
                self._tag(version, key, value)

    def set_alias(self, alias: str, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(version.version))

    def earlier_champions(self, champion: ModelVersion) -> list[int]:
        """The versions that rollbacks would restore, in turn. One may have served twice."""
        if Tag.EARLIER in champion.tags:
            return list(json.loads(champion.tags[Tag.EARLIER]))
        # The first records name only the version that each one replaced.
        chain = [int(champion.version)]
        with suppress(InputError):
            while (number := champion.tags.get(Tag.REPLACED)) and int(number) not in chain:
                chain.append(int(number))
                champion = self.version(number)
        return chain[1:]

    def crown(self, version: ModelVersion, replaced: ModelVersion | None) -> bool:
        """Move `champion` and end any pin, unless the champion is no longer `replaced`."""
        if replaced is not None and int(replaced.version) != int(version.version):
            earlier = [int(replaced.version), *self.earlier_champions(replaced)]
            self._tag(version, Tag.REPLACED, replaced.version)
            self._tag(version, Tag.EARLIER, earlier[:MOST_ROLLBACKS])
        if not self._move_champion(version, replaced):
            return False
        for each in (version, replaced):
            self._unpin(each)
        return True

    def restore(self, version: ModelVersion, replaced: ModelVersion, *, pins: bool) -> bool:
        """Move `champion` back, unless the champion is no longer `replaced`."""
        if pins:
            self._tag(version, Tag.PINNED, "true")  # First, so that no search finds it unpinned.
        self._tag(version, Tag.EARLIER, self.earlier_champions(replaced)[1:])
        moved = self._move_champion(version, replaced)
        if moved:
            self._unpin(replaced)
        elif _state(self.aliased(CHAMPION)) != (int(version.version), True):
            self._unpin(version)
        return moved

    def _move_champion(self, version: ModelVersion, replaced: ModelVersion | None) -> bool:
        # Read at the last moment, since a gate takes seconds and the lock covers one machine.
        if _state(self.aliased(CHAMPION)) != _state(replaced):
            return False
        if Tag.HEALTH in version.tags:  # It is from an earlier time as champion.
            self.client.delete_model_version_tag(self.name, str(version.version), Tag.HEALTH)
        self.set_alias(CHAMPION, version)
        if (runner_up := self.aliased(CHALLENGER)) and runner_up.version == version.version:
            self.client.delete_registered_model_alias(self.name, CHALLENGER)
        return True

    def _tag(self, version: ModelVersion, key: str, value: object) -> None:
        self.client.set_model_version_tag(self.name, str(version.version), key, str(value))

    def _unpin(self, version: ModelVersion | None) -> None:
        if version is not None and Tag.PINNED in self.version(str(version.version)).tags:
            self.client.delete_model_version_tag(self.name, str(version.version), Tag.PINNED)

    def lists_file(self, version: ModelVersion, name: str) -> bool:
        """Whether the artifact store answers, and has this file of the version."""
        try:
            files = mlflow.artifacts.list_artifacts(
                version.source, tracking_uri=self.client.tracking_uri
            )
        except Exception:
            return False
        return any(Path(each.path).name == name for each in files)

    @contextmanager
    def downloaded(self, version: ModelVersion) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(
                mlflow.artifacts.download_artifacts(
                    version.source, dst_path=scratch, tracking_uri=self.client.tracking_uri
                )
            )


def _state(champion: ModelVersion | None) -> tuple[int, bool] | None:
    return None if champion is None else (int(champion.version), Tag.PINNED in champion.tags)
