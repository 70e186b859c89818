"""The races of `auto`: a trial goes through samples of rows and then folds while it keeps up.

A model's best iteration count is read from one fit on each fold, so that it is not searched. A
prior holds how configurations did on other tables, as `benchmarks.auto.learn_priors` found.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from statistics import fmean
from typing import Any

import numpy as np

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Guidance, Prior, Resource
from prefect_hpo.core.space import Params, Range, params_key
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.sklearn_private import score_function
from prefect_hpo.data.splits import Folds, Rows
from prefect_hpo.study.estimators import final_step
from prefect_hpo.study.models import MODEL_KEY, Model, ModelChoice
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.training.fitting import USUAL_BATCH
from prefect_hpo.training.resources import growth_of
from prefect_hpo.training.table_work import TableWork, over_folds
from prefect_hpo.training.watching import Respond, Watch, Watcher, watcher_of

STEP = 1.25
PATIENCE = 1.3
LEAST_PATIENCE = 10
# On a small table an epoch is one step of the optimiser. A score after ten steps is luck, which
# the final fit does not repeat.
LEAST_STEPS = 30
SLOPE_SPAN = 1.5

Curve = dict[int, float]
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


@dataclass(frozen=True)
class Counting:
    """The iteration counts to score folds at. The final fit takes the best, or `final` if set."""

    parameter: str
    counts: tuple[int, ...]
    watcher: Watcher | None = None
    final: int | None = None


def counting_of(model: Model, rows: int, fold_rows: int, metric: str) -> Counting | None:
    """How a model's count is settled, or `None` if it is fixed or has to be searched."""
    growth = growth_of(model)
    if growth is None or growth.parameter is None:
        return None
    parameter = growth.parameter
    space, prefix = model.space, parameter[: -len(parameter.rpartition("__")[2])]
    searched = space.dimensions.get(parameter)
    if not isinstance(searched, Range) or not searched.integer or searched.size == 1:
        return None
    conditions = space.conditions
    if conditions[parameter] or any(parameter in each for each in conditions.values()):
        return None
    # In a finite space, two trials could differ in nothing but the count that they both ignore.
    if prefix[:-2] in space.dimensions or math.isfinite(space.without(parameter).size):
        return None
    low, high = int(searched.low), int(searched.snap(searched.high))
    if model.has_default_space and model.preset and model.preset.averages:
        # Half the trees rank configurations as well, unless a class with no vote costs dearly.
        return Counting(parameter, (low if "log_loss" in metric else low // 2,), final=high)
    own = [name.removeprefix(prefix) for name in space.dimensions if name.startswith(prefix)]
    if (watcher := watcher_of(final_step(model.estimator), rows, own)) is None:
        return None
    if growth.style == "epochs":
        epochs = math.ceil(LEAST_STEPS / math.ceil(fold_rows / USUAL_BATCH))
        low = max(low, int(searched.snap(min(epochs, high // 2))))
    ladder = np.geomspace(low, high, math.ceil(math.log(high / low, STEP)) + 1)
    rounded = (count if count < 10 else 5 * round(count / 5) for count in ladder)
    counts = {low, high, *(int(searched.snap(count)) for count in rounded)}
    return Counting(parameter, tuple(sorted(counts)), watcher)


def mean_curve(curves: Sequence[Curve]) -> Curve:
    """The mean loss at the counts of the last curve, which all the others have reached."""
    return {count: fmean(each[count] for each in curves) for count in curves[-1]}


def best_count(curve: Curve) -> int:
    return min(curve, key=lambda count: (math.isnan(curve[count]), curve[count]))


def is_over(curve: Curve, most: int, bar: float | None) -> bool:
    """Whether the loss has stopped falling, or at its pace stays above `bar` up to `most`."""
    latest, best = max(curve), best_count(curve)
    if latest >= PATIENCE * best + LEAST_PATIENCE:
        return True
    earlier = [count for count in curve if count * SLOPE_SPAN <= latest]
    if bar is None or not earlier or curve[best] <= bar:
        return False
    slope = (curve[earlier[-1]] - curve[latest]) / math.log(latest / earlier[-1])
    return curve[latest] - slope * math.log(most / latest) > bar


@dataclass
class RaceWork(TableWork):
    """Cross-validation that ends at the first bar that a trial misses.

    `countings` is by model name. `screens` are shares of the first fold's training rows.
    """

    countings: dict[str, Counting] = field(default_factory=dict)
    screens: tuple[float, ...] = ()

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        bars = iter(job.bars)
        screens: tuple[float, ...] = ()
        for share in self.screens:
            bar = next(bars, None)
            result = self._merge(job, [self._stage(job, 0, share, [], bar)])
            screens += result.fold_losses
            if _trails(result, bar):
                return replace(result, fold_losses=(), screens=screens, lost=True), None
        folds: list[Result] = []
        for fold in range(self.folds.count):
            bar = next(bars, None)
            folds.append(self._stage(job, fold, 1.0, folds, bar))
            result = replace(self._merge(job, folds), screens=screens)
            if len(folds) < self.folds.count and _trails(result, bar):
                return replace(result, lost=True), None
        return result, None

    def _stage(
        self, job: Job, fold: int, share: float, earlier: list[Result], bar: float | None
    ) -> Result:
        model, params = self.models.pick(job.params)
        if (counting := self.countings.get(model.name)) is None:
            return self.fit_fold(model, params, fold, share, measured=not earlier)[0]
        if counting.watcher is None:
            params[counting.parameter] = counting.counts[-1]
            return self.fit_fold(model, params, fold, share, measured=False)[0]
        curves = [dict(each.curve) for each in earlier]
        counts = sorted(curves[-1] if curves else {*counting.counts, params[counting.parameter]})
        training, encoded = self.encode(model, fold, share)
        predictor = training.unfitted(params | {counting.parameter: counts[-1]})
        curve: Curve = {}

        def look(count: int, respond: Respond) -> bool:
            curve[count] = loss_of(self.metric, predictor, self.folds[fold][1], respond)
            return is_over(mean_curve([*curves, curve]), counts[-1], bar)

        training.watch(predictor, counting.watcher, Watch(encoded, counts, look))
        return Result(curve=tuple(curve.items()))

    def _merge(self, job: Job, folds: list[Result]) -> Result:
        """The result over the folds at one count. Each fold at its own best would flatter it."""
        model, _ = self.models.pick(job.params)
        if (counting := self.countings.get(model.name)) is None:
            return over_folds(folds)
        if (count := counting.final) is None:
            curves = [dict(each.curve) for each in folds]
            curve = mean_curve(curves)
            count = best_count(curve)
            losses = tuple(each[count] for each in curves)
            result = Result(curve[count], losses, curve=tuple(curve.items()))
        else:
            result = over_folds(folds)
        return replace(result, chosen=self.models.qualify(model, {counting.parameter: count}))


def loss_of(metric: Metric, predictor: Predictor, rows: Rows, respond: Respond) -> float:
    """The loss of the estimator's own outputs on these rows."""
    outputs = Predictions(metric, predictor, rows, lambda m: predictor.translate(m, respond(m)))
    return -outputs.score_of()


def _trails(result: Result, bar: float | None) -> bool:
    return bar is not None and result.loss is not None and not result.loss <= bar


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
