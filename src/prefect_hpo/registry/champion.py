"""The champion as the gate meets it: loaded from the registry, with what it trained on."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.data.columns import Schema
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.registry.packaging import MODEL_FORMAT, RECORD_FILE, FittedModel, Lineage
from prefect_hpo.registry.versions import Registry, load_tuned_model
from prefect_hpo.study.errors import SearchError

SCORED_FOLDER = "scored"
_SCORED_FILE = "fitted.pickle"


class Incomparable(Exception):
    """No fair comparison with the champion can be made. The message says why."""


@dataclass(frozen=True)
class Champion:
    """`predictor` is the fit that was scored, and `scored` its lineage.

    `served` is the lineage of the fit that is served, which is another after `refit: all`.
    """

    version: int
    predictor: Predictor
    conform: Callable[[pd.DataFrame, Schema], pd.DataFrame]
    scored: Lineage
    served: Lineage


def save_scored_fit(fitted: FittedModel, lineage: Lineage, model_folder: Path) -> None:
    """Keep the scored fit with a model that trained on all rows, and so left none to compare on."""
    (folder := model_folder / SCORED_FOLDER).mkdir()
    (folder / _SCORED_FILE).write_bytes(fitted.pickled)
    lineage.save(folder)


def load_champion(registry: Registry, champion: ModelVersion, newest: ModelVersion) -> Champion:
    """`newest` was uploaded a moment ago, so failing to reach its files means an outage."""
    try:
        with registry.downloaded(champion) as folder:
            return _load(int(champion.version), folder)
    except Incomparable:
        raise
    except Exception as error:
        if not registry.lists_file(newest, RECORD_FILE) or registry.lists_file(
            champion, RECORD_FILE
        ):
            raise SearchError(
                f"Version {newest.version} is registered, but MLflow did not deliver the champion "
                f"to compare it with ({type(error).__name__}). No alias was moved. Run the study "
                "again once MLflow is back."
            ) from None
        raise Incomparable(
            f"The files of the champion, version {champion.version}, are gone or out of reach."
        ) from None


def _load(version: int, folder: Path) -> Champion:
    subject = f"The champion, version {version},"
    if not (folder / RECORD_FILE).exists():
        raise Incomparable(
            f"{subject} has no record from prefect-hpo, so the rows it trained on are unknown."
        )
    try:
        served = scored = Lineage.load(folder)
        if served.record.format > MODEL_FORMAT:
            raise ValueError("it comes from a newer prefect-hpo, so upgrade this one")
        model = load_tuned_model(folder)
        predictor = model.predictor
        if (folder := folder / SCORED_FOLDER).exists():
            predictor = type(predictor)(**pickle.loads((folder / _SCORED_FILE).read_bytes()))
            scored = Lineage.load(folder)
    except Exception as error:
        raise Incomparable(f"{subject} does not load here: {error}.") from None
    return Champion(version, predictor, model.conform, scored, served)
