"""How to train one model on any rows. It is stored with a version, so that it can be refitted."""

import pickle
from dataclasses import asdict, dataclass, replace
from typing import Any

import cloudpickle
import pandas as pd

from prefect_hpo.core.space import Space
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.columns import learn
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.estimators import unused_columns
from prefect_hpo.study.local_code import carrying_local_modules
from prefect_hpo.study.models import Model
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.training.fitting import Fit, TrainingRows
from prefect_hpo.training.resources import Growth


@dataclass(frozen=True)
class ModelRecipe:
    """A model, with its own parameters and its budget in each stage of training."""

    model: Model
    growth: Growth | None
    stages: list[tuple[dict[str, Any], int]]

    def fit(self, dataset: Dataset, rows: Rows) -> Predictor:
        training = TrainingRows(dataset, self.model, rows)
        fit: Fit | None = None
        for params, budget in self.stages:
            fit = training.train(params, self.growth, budget, fit)
        assert fit is not None
        training.add_probabilities(fit.predictor)
        return _without_unused_values(fit.predictor)

    def parts(self) -> dict[str, Any]:
        """The recipe without any class of this package, as it is stored."""
        model = self.model
        return {
            "name": model.name,
            "estimator": model.estimator,
            "encoding": model.encoding,
            "preset": next((name for name in PRESETS if PRESETS[name] == model.preset), None),
            "keeps_places": model.keeps_places,
            "growth": self.growth and asdict(self.growth),
            "stages": self.stages,
        }

    def pickled(self) -> bytes:
        with carrying_local_modules():
            return bytes(cloudpickle.dumps(self.parts()))

    @classmethod
    def load(cls, pickled: bytes) -> "ModelRecipe":
        parts = pickle.loads(pickled)
        preset = parts["preset"] and PRESETS[parts["preset"]]
        model = Model(parts["name"], parts["estimator"], parts["encoding"], Space({}), {}, preset)
        model = replace(model, keeps_places=parts.get("keeps_places", preset is None))
        return cls(model, parts["growth"] and Growth(**parts["growth"]), parts["stages"])


def _without_unused_values(predictor: Predictor) -> Predictor:
    """The predictor, knowing no category or spelling of a column that its Pipeline drops."""
    schema = predictor.schema
    unused = [] if predictor.encoder else unused_columns(predictor.estimator, list(schema))
    any_text = learn(pd.Series([None], dtype="str"))
    return replace(
        predictor, schema=schema | {n: any_text for n in unused if schema[n]["kind"] == "text"}
    )
