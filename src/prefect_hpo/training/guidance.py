"""Prepares a table's models for `auto`: the workers' races, and what the strategy is told."""

from dataclasses import replace

from prefect_hpo.core.problem import Guidance, Resource
from prefect_hpo.core.space import Params
from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.splits import Folds
from prefect_hpo.study.models import MODEL_KEY, ModelChoice
from prefect_hpo.training.counts import counting_of
from prefect_hpo.training.prior import prior_for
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
