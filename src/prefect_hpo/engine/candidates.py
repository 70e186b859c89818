"""How finished trials become a registered version: a recipe, a candidate and its package.

What passes between steps is a plain class, since Prefect would walk a dataclass's every field.
"""

import shutil
from pathlib import Path
from typing import Any, Protocol

from prefect_hpo.core.ledger import Trial
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.registry.gate import Challenger, Verdict
from prefect_hpo.registry.promotion import run_gate
from prefect_hpo.registry.versions import Registry
from prefect_hpo.study.schema import Study
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.store import time_to_upload


class Package(Protocol):
    """How a model is saved, and how to tell that the saved one works."""

    def save(self, folder: Path) -> None:
        """Write an MLflow model that plain `mlflow.pyfunc` loads."""

    def example(self) -> tuple[Any, Any]:
        """An input, and the answer that the saved model must give to it."""


class Candidate(Package, Protocol):
    """A trained model that may be registered. `trial` is the best single trial behind it."""

    trial: Trial

    def as_challenger(self) -> Challenger:
        """Score it on the holdout."""


class Recipe(Protocol):
    """How finished trials become a candidate."""

    def fit(self) -> Candidate: ...


class Registered:
    """A new version, the gate's verdict on it, and the champion once that has taken effect."""

    def __init__(self, version: int, verdict: Verdict, champion_version: int | None) -> None:
        self.version, self.verdict, self.champion_version = version, verdict, champion_version


class Registrar:
    """Registers a search's one version. `folder` keeps the model until the search has finished."""

    def __init__(self, study: Study, writer: RunWriter, fresh: FreshProcess, folder: Path) -> None:
        self._study, self._writer, self._fresh, self._folder = study, writer, fresh, folder

    def register(self, package: Package, challenger: Challenger) -> Registered:
        """Save the model, try it in a fresh process, upload it and put it through the gate."""
        writer, saved = self._writer, self._folder
        # Saved before MLflow is called, so that an outage leaves a model that works.
        if not saved.exists():
            untried = saved.with_name("untried-model")
            shutil.rmtree(untried, ignore_errors=True)
            package.save(untried)
            self._fresh.try_model(untried, *package.example())
            untried.rename(saved)
        writer.catch_up()
        registry = Registry(writer.client, self._study.name)
        with time_to_upload(saved):
            version = registry.register(saved, writer.run_id, writer.experiment_id)
        verdict, champion = run_gate(registry, version, challenger, self._study)
        return Registered(int(version.version), verdict, champion)
