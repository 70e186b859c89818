"""A saved model of any format, opened with the code that was saved in it."""

import pickle
from pathlib import Path
from typing import Any, cast

import mlflow.pyfunc
import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.tables.cleaning import tidy
from prefect_hpo.registry.packaging import RECORD_FILE, ModelRecord
from prefect_hpo.registry.versions import Registry


class SavedModel:
    """A downloaded model's `record` and `predictor`."""

    def __init__(self, folder: Path) -> None:
        self.record = ModelRecord.model_validate_json((folder / RECORD_FILE).read_bytes())
        self._served = mlflow.pyfunc.load_model(str(folder)).unwrap_python_model()
        self.predictor = self._migrated(self._served.predictor)

    @classmethod
    def of(cls, registry: Registry, version: ModelVersion) -> "SavedModel":
        with registry.downloaded(version) as folder:
            if not (folder / RECORD_FILE).exists():
                raise InputError(
                    f"Version {version.version} of {registry.name!r} was not made by prefect-hpo. "
                    "Use MLflow to load it, or choose another version."
                )
            return cls(folder)

    def predictor_from(self, pickled: bytes) -> Predictor:
        """Another fit that was kept with the model."""
        return self._migrated(type(self._served.predictor)(**pickle.loads(pickled)))

    def _migrated(self, predictor: Any) -> Predictor:
        if self.record.format == 1:
            predictor = _Format1(predictor, self._served.conform)
        return cast(Predictor, predictor)


class _Format1:
    """A predictor of format 1, which took features that a function beside it had conformed."""

    def __init__(self, own: Any, conform: Any) -> None:
        self._own, self._conform = own, conform
        vars(self).update(vars(own), config={})
        self.offers, self.respond, self.translate = own.offers, own.respond, own.translate

    def conform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self._conform(tidy(rows), self._own.schema)

    def encode(self, rows: pd.DataFrame) -> Any:
        return self._own.encode(self.conform(rows))
