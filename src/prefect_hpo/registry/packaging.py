"""Saves a predictor as a plain MLflow model, with the record of what it was trained on."""

import io
import json
import pickle
import shutil
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from pydantic import BaseModel

from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.data import portable
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.signature import input_kinds, signature_of

MODEL_FORMAT = 2
RECORD_FILE = "hpo.json"
ROWS_FILE = "trained_rows.npz"
PROBE_FILE = "probe.json"
_MADE_UP = {"number": 1, "text": "a", "date": "2000-01-01"}
_ALWAYS_REQUIRED = ("mlflow", "cloudpickle", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


class ModelRecord(BaseModel):
    """What the gate must know to compare a later model with this one, and `predict` to read."""

    format: int = MODEL_FORMAT
    target: str
    task: str
    identity_columns: list[str]
    group: str | None
    time: str | None
    trained_until: float | None
    id: str | None = None
    read: dict[str, Any] = {}


@dataclass(frozen=True)
class Lineage:
    """A model's record, and the identities and group hashes of the rows that it trained on."""

    record: ModelRecord
    identities: Any
    groups: Any

    @classmethod
    def of(cls, table: PreparedTable, trained: Rows) -> "Lineage":
        """The lineage of a model that trained on these rows of the table."""
        data, spec = table.dataset, table.study.data
        record = ModelRecord(
            target=data.target.name,
            task=data.target.task,
            identity_columns=table.identity_columns,
            group=spec.group,
            time=spec.time,
            id=spec.id,
            read=spec.read.model_dump(mode="json", exclude_defaults=True),
            trained_until=None if data.times is None else data.times[trained].max(),
        )
        groups = table.identities[:0] if data.groups is None else data.groups[trained]
        return cls(record, np.unique(table.identities[trained]), np.unique(groups))

    def save(self, folder: Path) -> None:
        (folder / RECORD_FILE).write_text(self.record.model_dump_json(indent=2), encoding="utf-8")
        np.savez(folder / ROWS_FILE, identities=self.identities, groups=self.groups)

    @classmethod
    def load(cls, folder: Path) -> "Lineage":
        record = ModelRecord.model_validate_json((folder / RECORD_FILE).read_bytes())
        with np.load(folder / ROWS_FILE) as rows:
            return cls(record, rows["identities"], rows["groups"])


class _ImportNoter(pickle.Unpickler):
    """Notes the packages that a pickle needs, as it loads."""

    def __init__(self, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled))
        self.packages: set[str] = set()

    def find_class(self, module: str, name: str) -> Any:
        self.packages.add(module.partition(".")[0])
        found = super().find_class(module, name)
        if name != "subimport":
            return found

        def import_for_carried_code(imported: str) -> Any:
            self.packages.add(imported.partition(".")[0])
            return found(imported)

        return import_for_carried_code


@dataclass(frozen=True)
class FittedModel:
    """A predictor as a worker pickled it, and as it loads here."""

    pickled: bytes
    predictor: Predictor
    packages: frozenset[str]

    @classmethod
    def load(cls, pickled: bytes) -> "FittedModel":
        noter = _ImportNoter(pickled)
        return cls(pickled, Predictor(**noter.load()), frozenset(noter.packages))

    def requirements(self) -> list[str]:
        """The packages that the model needs, which MLflow would take seconds to infer."""
        names = list(_ALWAYS_REQUIRED)
        if others := self.packages - {*_ALWAYS_REQUIRED, "sklearn", *sys.stdlib_module_names}:
            providers = metadata.packages_distributions()
            names += sorted({name for package in others for name in providers.get(package, ())})
        return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


def save_model(fitted: FittedModel, lineage: Lineage, folder: Path) -> None:
    # MLflow warns without an input example, which would put a user's rows into the registry.
    with tempfile.TemporaryDirectory() as scratch, ignoring_warnings():
        pickled, code = Path(scratch, "fitted.pickle"), Path(scratch, "code")
        pickled.write_bytes(fitted.pickled)
        shutil.copytree(portable.__path__[0], code, ignore=shutil.ignore_patterns("__pycache__"))
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"fitted": str(pickled), "code": str(code)},
            signature=signature_of(fitted.predictor),
            pip_requirements=fitted.requirements(),
            metadata={"reads_own_inputs": True, "inputs": input_kinds(fitted.predictor.schema)},
        )
    lineage.save(folder)


def save_probe(model: Predictor, folder: Path) -> None:
    """Save a made-up row with the model, so that it can be tried later without users' rows.

    A model that refuses both made-up values and gaps gets none.
    """
    made_up = {name: _MADE_UP[entry["kind"]] for name, entry in model.schema.items()}
    for row in (made_up, dict.fromkeys(made_up)):
        try:
            expected = model.answer("predict", [row]).tolist()
            text = json.dumps({"row": row, "expected": expected}, allow_nan=False)
        except Exception:
            continue
        (folder / PROBE_FILE).write_text(text, encoding="utf-8")
        return


def load_probe(folder: Path) -> tuple[pd.DataFrame | None, Any]:
    """The made-up row and the model's answer to it, if it has them."""
    if not (folder / PROBE_FILE).exists():
        return None, None
    probe = json.loads((folder / PROBE_FILE).read_bytes())
    return pd.DataFrame([probe["row"]]), np.array(probe["expected"])
