"""Prepares a table's models for `auto`: the workers' races, and what the strategy is told."""

import json
from functools import cache
from importlib.resources import files
from itertools import zip_longest
from typing import Any

from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.splits import Folds
from prefect_hpo.study.models import MODEL_KEY, Model, ModelChoice
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.study.problem import Guidance, Resource
from prefect_hpo.study.space import Params
from prefect_hpo.training.counts import counting_of
from prefect_hpo.training.fitting import final_step
from prefect_hpo.training.race_work import RaceWork

SCREEN_SHARES = (1 / 16, 1 / 4)
LEAST_SCREEN_ROWS = 5000


def prepare_races(
    metric: Metric, folds: Folds, models: ModelChoice, measures: tuple[str, ...] = ()
) -> tuple[RaceWork, Guidance]:
    rows = [len(train) for train, _ in folds]
    work = RaceWork(metric, folds, models, Resource(), measures=measures)
    # Size and latency depend on the count and the rows, so they are measured on plain, whole fits.
    if not measures:
        work.screens = tuple(each for each in SCREEN_SHARES if each * rows[0] >= LEAST_SCREEN_ROWS)
    # A scorer that is a bare function may ask anything of the model, which is only half fitted.
    if not measures and hasattr(metric.scorer, "_score_func"):
        for name, model in models.models.items():
            if counting := counting_of(model, len(folds.dataset)):
                work.countings[name] = counting
    pinned: Params = {}
    powers: dict[str, Any] = {}
    guesses = []
    for name, model in models.models.items():
        top: Params = {}
        if counting := work.countings.get(name):
            top[counting.parameter] = counting.final or counting.counts[-1]
        known, cost_powers = _prior(model, len(folds.dataset.schema))
        adapted = (model.space.adapt(model.defaults | each | top) for each in known)
        guesses.append([models.qualify(model, each) for each in adapted])
        if not model.has_default_space:
            guesses[-1].insert(0, models.qualify(model, model.space.adapt(model.defaults)))
        pinned |= models.qualify(model, top)
        powers |= models.qualify(model, cost_powers)
    family = MODEL_KEY if len(models.models) > 1 else None
    return work, Guidance(
        tuple(guess for turn in zip_longest(*guesses) for guess in turn if guess is not None),
        {name: count for name, count in pinned.items() if name != family},
        {name: power for name, power in powers.items() if name != family},
        family,
    )


@cache
def _priors() -> dict[str, Any]:
    """Made by `python -m benchmarks.auto.learn_priors`."""
    return dict(json.loads(files(__package__).joinpath("priors.json").read_text()))


def _prior(model: Model, width: int) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """Configurations that did well on other tables, and how cost grows with each parameter."""
    kind = type(final_step(model.estimator))
    paths = ((n, path) for n, each in PRESETS.items() for path in (each.classifier, each.regressor))
    name = next((n for n, path in paths if path.endswith(f":{kind.__name__}")), None)
    if name not in _priors():
        return [], {}
    steps = getattr(model.estimator, "steps", None)
    prefix, prior = f"{steps[-1][0]}__" if steps else "", _priors()[name]
    guesses = [
        {prefix + key: value / width if key == "gamma" else value for key, value in guess.items()}
        for guess in prior["guesses"]
    ]
    return guesses, {prefix + key: power for key, power in prior["cost_powers"].items()}
