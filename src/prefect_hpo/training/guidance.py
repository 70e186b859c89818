"""Prepares a table's models for `auto`: the workers' races, and what the strategy is told.

A prior holds how configurations did on other tables, as `benchmarks.auto.learn_priors` found.
"""

import json
import math
from dataclasses import replace
from importlib.resources import files
from typing import Any

from prefect_hpo.core.problem import Guidance, Prior, Resource
from prefect_hpo.core.space import Params, Range, params_key
from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.sklearn_private import score_function
from prefect_hpo.data.splits import Folds
from prefect_hpo.study.models import MODEL_KEY, Model, ModelChoice
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.training.race_work import RaceWork, counting_of
from prefect_hpo.training.resources import final_step

SCREEN_SHARES = (1 / 16, 1 / 4)
LEAST_SCREEN_ROWS = 5000
LEAST_DISTINCT = 10
# Just over the furthest that a value can be from a list of the powers of ten.
FURTHEST_FACTOR = 3.2
AS_GOOD_AS_ZERO = 1e-4
# LightGBM grows its trees as histogram boosting does, so it borrows that prior.
_LIGHTGBM_NAMES = {
    "max_leaf_nodes": "num_leaves",
    "min_samples_leaf": "min_child_samples",
    "l2_regularization": "reg_lambda",
    "max_features": "colsample_bytree",
}


def prepare_races(
    metric: Metric, folds: Folds, models: ModelChoice, measures: tuple[str, ...] = ()
) -> tuple[RaceWork, Guidance]:
    rows = [len(train) for train, _ in folds]
    work = RaceWork(metric, folds, models, Resource(), measures=measures)
    # Size and latency depend on the count and the rows, so they are measured on plain, whole fits.
    if not measures:
        work.screens = tuple(each for each in SCREEN_SHARES if each * rows[0] >= LEAST_SCREEN_ROWS)
    # A scorer that is a bare function may ask anything of the model, which is only half fitted.
    if not measures and score_function(metric.scorer):
        for name, model in models.models.items():
            if counting := counting_of(model, len(folds.dataset), max(rows), metric.name):
                work.countings[name] = counting
    pinned: Params = {}
    guesses, priors = [], []
    for name, model in models.models.items():
        top: Params = {}
        if counting := work.countings.get(name):
            top[counting.parameter] = counting.final or counting.counts[-1]
        pinned |= models.qualify(model, top)
        if not model.has_default_space:
            guesses.append(models.qualify(model, model.space.adapt(model.defaults)))
        if (known := prior_for(model, len(folds.dataset.schema))) is not None:
            own = [models.qualify(model, each | top) for each in known.configurations]
            priors.append(replace(known, configurations=own))
    family = MODEL_KEY if len(models.models) > 1 else None
    pinned.pop(family or "", None)
    return work, Guidance(tuple(guesses), pinned, family, tuple(priors))


def read_prior(preset: str) -> dict[str, Any] | None:
    path = files(__package__) / "priors" / f"{preset}.json"
    return json.loads(path.read_bytes()) if path.is_file() else None


def prior_for(model: Model, width: int) -> Prior | None:
    """The model's prior within its space, or `None` if the two have little in common."""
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
    nearest = [_placed(model, each) for each in given]
    placed = {n: own for n, own in enumerate(nearest) if own is not None}
    if len({params_key(each) for each in placed.values()}) < LEAST_DISTINCT:
        return None
    losses = [[row[n] for n in placed] for row in prior["losses"]]
    return Prior(list(placed.values()), losses, [prior["log_costs"][n] for n in placed])


def _placed(model: Model, given: dict[str, Any]) -> Params | None:
    """The nearest configuration in the model's space, unless that is too far to be alike."""
    own = dict(given)
    for name in given.keys() & model.space.free:
        dimension, value = model.space.dimensions[name], given[name]
        if isinstance(value, str):
            if not dimension.contains(value):
                return None
            continue
        options = [dimension.snap(value)] if isinstance(dimension, Range) else dimension.values
        factors = {each: _factor(each, value) for each in options if isinstance(each, int | float)}
        if min(factors.values(), default=math.inf) > FURTHEST_FACTOR:
            return None
        own[name] = min(factors, key=factors.__getitem__)
    return model.space.adapt(model.defaults | own)


def _factor(one: float, other: float) -> float:
    low, high = sorted(max(each, AS_GOOD_AS_ZERO) for each in (one, other))
    return high / low
