"""How finished trials become a registered version: a recipe, a candidate and its package.

What passes between steps is a plain class, since Prefect would walk a dataclass's every field.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.core.ledger import Trial
from prefect_hpo.core.tags import Tag
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.registry.gate import Challenger, Verdict
from prefect_hpo.registry.promotion import run_gate
from prefect_hpo.registry.versions import CHALLENGER, Registry
from prefect_hpo.study.schema import Study
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.store import time_to_upload


class Package(Protocol):
    """How a model is saved, how to tell that the saved one works, and its version's `tags`."""

    @property
    def tags(self) -> Mapping[str, str]: ...

    def save(self, folder: Path) -> None:
        """Write an MLflow model that plain `mlflow.pyfunc` loads."""

    def example(self) -> tuple[Any, Any]:
        """An input, and the answer that the saved model must give to it."""


class Candidate(Protocol):
    """A trained model that may be registered. `trial` is the best single trial behind it."""

    trial: Trial

    def as_challenger(self) -> Challenger:
        """Score it on the holdout."""


class Recipe(Protocol):
    """How finished trials become a candidate, or a scored one a package."""

    def fit(self) -> Any: ...


class Offer:
    """A model that only a person may promote, and the `reason` for that."""

    def __init__(self, package: Package, reason: str) -> None:
        self.package, self.reason = package, reason


class Registered:
    """A new version, the gate's verdict on it, and the champion once that has taken effect."""

    def __init__(self, version: int, verdict: Verdict, champion_version: int | None) -> None:
        self.version, self.verdict, self.champion_version = version, verdict, champion_version


class Registrar:
    """Registers a search's versions. `folder` keeps the model until the search has finished."""

    def __init__(self, study: Study, writer: RunWriter, fresh: FreshProcess, folder: Path) -> None:
        self._study, self._writer, self._fresh, self._folder = study, writer, fresh, folder
        self._registry = Registry(writer.client, study.name)

    def register(self, package: Package, challenger: Challenger) -> Registered:
        """Save the model, try it in a fresh process, upload it and put it through the gate."""
        version = self._upload(package, self._folder, self._fresh, package.tags)
        verdict, champion = run_gate(self._registry, version, challenger, self._study)
        return Registered(int(version.version), verdict, champion)

    def offer(self, offer: Offer, beside: Registered) -> int:
        """Register an offer. It is the challenger, unless the search's own version is held."""
        folder, tags = (
            self._folder.with_name("offered-model"),
            {**offer.package.tags, Tag.OFFERED: "true"},
        )
        with FreshProcess() as fresh:
            version = self._upload(offer.package, folder, fresh, tags)
        self._registry.describe(
            version, offer.reason, {Tag.DECISION: "held", Tag.REASON: offer.reason}
        )
        if beside.verdict.decision != "held":
            self._registry.set_alias(CHALLENGER, version)
        return int(version.version)

    def _upload(
        self, package: Package, saved: Path, fresh: FreshProcess, tags: Mapping[str, str]
    ) -> ModelVersion:
        writer = self._writer
        # Saved before MLflow is called, so that an outage leaves a model that works.
        if not saved.exists():
            untried = saved.with_name("untried-model")
            shutil.rmtree(untried, ignore_errors=True)
            package.save(untried)
            fresh.try_model(untried, *package.example())
            untried.rename(saved)
        writer.catch_up()
        with time_to_upload(saved):
            return self._registry.register(saved, writer.run_id, writer.experiment_id, tags)
