"""How a model's configurations did on other tables, as `benchmarks.auto.learn_priors` found."""

import json
from importlib.resources import files
from typing import Any

from prefect_hpo.study.models import Model
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.study.problem import Lessons
from prefect_hpo.training.fitting import final_step

# LightGBM grows its trees as histogram boosting does, so it borrows those lessons.
_LIGHTGBM_NAMES = {
    "max_leaf_nodes": "num_leaves",
    "min_samples_leaf": "min_child_samples",
    "l2_regularization": "reg_lambda",
    "max_features": "colsample_bytree",
}


def read_prior(preset: str) -> dict[str, Any] | None:
    path = files(__package__) / "priors" / f"{preset}.json"
    return json.loads(path.read_bytes()) if path.is_file() else None


def lessons_for(model: Model, width: int) -> Lessons | None:
    """Each configuration is moved to the nearest point of the model's own space."""
    kind = type(final_step(model.estimator))
    paths = ((n, path) for n, each in PRESETS.items() for path in (each.classifier, each.regressor))
    preset = next((n for n, path in paths if path.endswith(f":{kind.__name__}")), "")
    names = _LIGHTGBM_NAMES if preset == "lightgbm" else {}
    if (prior := read_prior("hist_gradient_boosting" if names else preset)) is None:
        return None
    steps = getattr(model.estimator, "steps", None)
    prefix = f"{steps[-1][0]}__" if steps else ""
    # An SVM's gamma carries over between tables as a multiple of one over their width.
    given = [
        {prefix + names.get(n, n): v / width if n == "gamma" else v for n, v in each.items()}
        for each in prior["configurations"]
    ]
    if not given[0].keys() & model.space.free:
        return None
    own = [model.space.adapt(model.defaults | each) for each in given]
    return Lessons(own, prior["losses"], prior["log_costs"])
