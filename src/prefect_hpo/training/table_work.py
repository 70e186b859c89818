"""Jobs that fit, score and measure a model on the folds of a table."""

import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.space import Params
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Folds, Rows
from prefect_hpo.study.local_code import carrying_local_modules
from prefect_hpo.study.models import Model, ModelChoice
from prefect_hpo.training.fitting import Fit, TrainingRows
from prefect_hpo.training.model_recipe import ModelRecipe
from prefect_hpo.training.resources import Growth

MOST_CACHED_CELLS = 30_000_000
REHEARSAL_ROWS = 200
CURVE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
BATCH_ROWS = 1000
TIMINGS = 3


@dataclass
class TableWork(Work):
    """Cross-validates a table's models. `growth` is set where the resource is iterations."""

    metric: Metric
    folds: Folds
    models: ModelChoice
    resource: Resource
    growth: Growth | None = None
    measures: tuple[str, ...] = ()
    _encoded: dict[tuple[str, int, float], tuple[TrainingRows, Any]] = field(default_factory=dict)

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        """Fits the job's folds. A checkpoint holds their fits or, if rationed, their results."""
        by_folds = self.resource.kind == "folds"
        folds = job.folds or range(job.budget if by_folds else self.folds.count)
        share = job.budget / self.resource.high if self.resource.kind == "rows" else 1.0
        earlier = checkpoint or {}
        results, fits = {}, {}
        for fold in folds:
            if by_folds and fold in earlier:
                results[fold] = earlier[fold]
                continue
            model, params = self.models.pick(job.params)
            results[fold], fit = self.fit_fold(
                model, params, fold, share, fold == folds[0], job.budget, earlier.get(fold)
            )
            if self.growth and not job.last:
                fits[fold] = fit
        return over_folds(list(results.values())), results if by_folds else fits or None

    @property
    def count_parameter(self) -> str | None:
        """The estimator's own name for its iteration count, where that is the resource."""
        return self.growth.parameter if self.growth else None

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        """The searched parameters, and those that were set besides, for a plain estimator."""
        model, searched = self.models.pick(params)[0], self._searched_params(params, budget)
        return searched | {name: v for name, v in model.settled.items() if name not in searched}

    def _searched_params(self, params: Params, budget: int) -> dict[str, Any]:
        own = self.models.pick(params)[1]
        return {**own, self.count_parameter: budget} if self.count_parameter else own

    def fit_fold(
        self,
        model: Model,
        params: dict[str, Any],
        fold: int,
        share: float,
        measured: bool,
        budget: int = 1,
        earlier: Fit | None = None,
    ) -> tuple[Result, Fit]:
        """Trains on a `share` of a fold's training rows, and scores on its other rows."""
        training, encoded = self.encode(model, fold, share)
        fit = training.train(params, self.growth, budget, earlier)
        predictor, scored = fit.predictor, self.folds[fold][1]
        if self.metric.method_of(predictor) is None:
            training.add_probabilities(predictor)
        loss = -self.metric.predictions(predictor, scored, encoded).score()
        curve = {} if self.growth else _staged_curve(self.metric, predictor, scored, encoded, loss)
        measures = self._measure(predictor, scored) if measured else {}
        return Result(loss, (loss,), curve=tuple(curve.items()), measures=measures), fit

    def _measure(
        self, predictor: Predictor, rows: Rows, dataset: Dataset | None = None
    ) -> dict[str, float]:
        if not self.measures:
            return {}
        features = (dataset or self.metric.dataset).given.iloc[rows[:BATCH_ROWS]]
        return {name: MEASURES[name](predictor, features) for name in self.measures}

    def encode(self, model: Model, fold: int, share: float) -> tuple[TrainingRows, Any]:
        """A fold's training and scored rows, encoded once for all trials while memory allows."""
        key = model.name, fold, share
        if key in self._encoded:
            return self._encoded[key]
        dataset, (train, scored) = self.metric.dataset, self.folds[fold]
        training = TrainingRows(dataset, model, self._subsample(train, round(share * len(train))))
        encoded = training, training.blank.encode(dataset.given.iloc[scored])
        cells = sum(each.x.size for each, _ in [encoded, *self._encoded.values()])
        # A user's Pipeline may change the frame that it is given, so raw rows are not shared.
        if cells <= MOST_CACHED_CELLS and model.encoding != "raw":
            self._encoded[key] = encoded
        return encoded

    def _subsample(self, rows: Rows, count: int) -> Rows:
        """Nested subsets that keep every class in proportion."""
        if count >= len(rows):
            return rows
        target = self.metric.dataset.target
        rows = np.random.default_rng(self.folds.seed).permutation(rows)
        places = np.arange(len(rows), dtype=float)
        if target.labels is not None:
            codes = target.values[rows]
            for code in np.unique(codes):
                members = codes == code
                places[members] = np.arange(members.sum()) / members.sum()
        return np.sort(rows[np.argsort(places, kind="stable")[: max(count, (places == 0).sum())]])

    def recipe(self, stages: Sequence[tuple[Params, int]]) -> ModelRecipe | None:
        """A trial's schedule in a form that needs no search, if this way of training has one."""
        model, _ = self.models.pick(stages[-1][0])
        if self.growth and (len(stages) > 1 or not self.count_parameter):
            own = [(self.models.pick(params)[1], budget) for params, budget in stages]
            return ModelRecipe(model, self.growth, own)
        # One plain fit, which is what the winner's parameters give by hand.
        return ModelRecipe(model, None, [(self._searched_params(*stages[-1]), 1)])

    def refit(
        self, stages: Sequence[tuple[Params, int]], rows: Rows
    ) -> tuple[bytes, dict[str, float]]:
        """The pickled predictor that a schedule gives on `rows`, and its measures."""
        recipe = self.recipe(stages)
        assert recipe is not None
        return self.fit_recipe(recipe, rows)

    def fit_recipe(
        self, recipe: ModelRecipe, rows: Rows, dataset: Dataset | None = None
    ) -> tuple[bytes, dict[str, float]]:
        """As `refit`. A `dataset` has the same rows as the search's, with other columns."""
        dataset = dataset or self.metric.dataset
        predictor = recipe.fit(dataset, rows)
        return _pickled(predictor), self._measure(predictor, rows, dataset)

    def fit_once(self, model: str, params: dict[str, Any]) -> bytes:
        """The pickled predictor that a plain fit gives on the search's rows, outside the space."""
        rows = self.folds.split.search
        training = TrainingRows(self.metric.dataset, self.models.models[model], rows)
        predictor = training.fit(params).predictor
        training.add_probabilities(predictor)
        return _pickled(predictor)

    def why_unsaveable(self, params: Params) -> str | None:
        """Fits a few rows and saves the model. A fit that fails is left for the search to show."""
        model, own = self.models.pick(params)
        rows = self._subsample(self.folds.split.search, REHEARSAL_ROWS)
        try:
            fit = TrainingRows(self.metric.dataset, model, rows).train(own, self.growth, 1, None)
        except Exception:
            return None
        try:
            cloudpickle.loads(_pickled(fit.predictor))
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None


def _pickled(predictor: Predictor) -> bytes:
    with carrying_local_modules():
        return bytes(cloudpickle.dumps(vars(predictor)))


def over_folds(results: list[Result]) -> Result:
    losses = tuple(loss for result in results for loss in result.fold_losses)
    curves = [dict(result.curve) for result in results]
    shared = [count for count in curves[0] if all(count in curve for curve in curves)]
    curve = tuple((count, sum(each[count] for each in curves) / len(curves)) for count in shared)
    return Result(sum(losses) / len(losses), losses, curve=curve, measures=results[0].measures)


def _staged_curve(
    metric: Metric, predictor: Predictor, rows: Rows, encoded: Any, final_loss: float
) -> dict[int, float]:
    """A boosted fit's losses at a few iteration counts, where the estimator has stages."""
    estimator, method = predictor.estimator, metric.method_of(predictor)
    stages = getattr(estimator, f"staged_{method}", None)
    if method is None or stages is None or not hasattr(estimator, "staged_predict"):
        return {}
    total = int(getattr(estimator, "n_iter_", 0) or len(getattr(estimator, "estimators_", ())))
    wanted = {round(total * share) for share in CURVE_SHARES} - {0, total}
    if not wanted or not metric.named:
        return {}
    losses = {}
    for count, output in zip(range(1, max(wanted) + 1), stages(encoded), strict=False):
        if count in wanted:
            answer = {method: predictor.translate(method, output.squeeze())}
            losses[count] = -Predictions(metric, predictor, rows, answer.__getitem__).score()
    return losses | {total: final_loss}


def _milliseconds(predictor: Predictor, features: pd.DataFrame, count: int) -> float:
    rows = features.iloc[np.arange(count) % len(features)]

    def predict() -> None:
        predictor.respond("predict", predictor.encode(rows))

    # The quickest of a few calls is the least disturbed by other workers.
    return 1000 * min(timeit.repeat(predict, number=1, repeat=TIMINGS))


# What a fitted model costs to keep and to call, for objectives and constraints.
MEASURES: dict[str, Callable[[Predictor, pd.DataFrame], float]] = {
    "latency_ms": lambda predictor, features: _milliseconds(predictor, features, 1),
    "batch_ms": lambda predictor, features: _milliseconds(predictor, features, BATCH_ROWS),
    "size_mb": lambda predictor, _: len(cloudpickle.dumps(vars(predictor))) / 1e6,
}
