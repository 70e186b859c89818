"""Jobs that fit and score a model on the folds of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np

from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.space import Params
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.splits import Folds, Rows
from prefect_hpo.study.local_code import carrying_local_modules
from prefect_hpo.study.models import Model, ModelChoice
from prefect_hpo.training.curves import iterations_of, staged_losses
from prefect_hpo.training.fitting import Fit, TrainingRows
from prefect_hpo.training.growth import Growth
from prefect_hpo.training.measures import measure

MOST_CACHED_CELLS = 30_000_000
REHEARSAL_ROWS = 200


@dataclass
class TableWork(Work):
    """`growth` is set where the resource is iterations."""

    metric: Metric
    folds: Folds
    models: ModelChoice
    resource: Resource
    growth: Growth | None = None
    measures: tuple[str, ...] = ()
    _encoded: dict[Any, tuple[TrainingRows, Any]] = field(default_factory=dict)

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        """A checkpoint maps each fold to its fit or, where folds are the resource, its result."""
        by_folds = self.resource.kind == "folds"
        folds = job.folds or range(job.budget if by_folds else self.folds.count)
        earlier = checkpoint or {}
        results, fits = {}, {}
        for fold in folds:
            if by_folds and fold in earlier:
                results[fold] = earlier[fold]
                continue
            results[fold], fit = self._run_fold(job, fold, earlier.get(fold), fold == folds[0])
            if self.growth and not job.last:
                fits[fold] = fit
        return over_folds(list(results.values())), results if by_folds else fits or None

    @property
    def count_parameter(self) -> str | None:
        """The estimator's own name for its iteration count, where that is the resource."""
        return self.growth.parameter if self.growth else None

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        own = self.models.pick(params)[1]
        return {**own, self.count_parameter: budget} if self.count_parameter else own

    def _run_fold(
        self, job: Job, fold: int, earlier: Fit | None, measured: bool
    ) -> tuple[Result, Fit]:
        model, params = self.models.pick(job.params)
        share = job.budget / self.resource.high if self.resource.kind == "rows" else 1.0
        training, encoded = self.encode(model, fold, share)
        fit = self._train(training, params, job.budget, earlier)
        return self.assess(training, fit.predictor, fold, encoded, measured), fit

    def assess(
        self, training: TrainingRows, predictor: Predictor, fold: int, encoded: Any, measured: bool
    ) -> Result:
        scored = self.folds[fold][1]
        if not any(predictor.offers(method) for method in self.metric.methods):
            training.add_probabilities(predictor)
        loss = -self.metric.predictions(predictor, scored, encoded).score()
        curve = {} if self.growth else staged_losses(self.metric, predictor, scored, encoded)
        if curve:
            curve[iterations_of(predictor)] = loss
        measures = self._measure(predictor, scored) if measured else {}
        return Result(loss, (loss,), curve=tuple(curve.items()), measures=measures)

    def _train(
        self, training: TrainingRows, params: dict[str, Any], budget: int, earlier: Fit | None
    ) -> Fit:
        if self.growth is None:
            return training.fit(params)
        return training.grow(params, self.growth, budget, earlier)

    def _measure(self, predictor: Predictor, rows: Rows) -> dict[str, float]:
        if not self.measures:
            return {}
        return measure(self.measures, predictor, self.metric.dataset.features.iloc[rows[:1000]])

    def encode(self, model: Model, fold: int, share: float) -> tuple[TrainingRows, Any]:
        """A fold's training and scored rows, encoded once for all trials while memory allows."""
        key = model.name, fold, share
        if key in self._encoded:
            return self._encoded[key]
        dataset, (train, scored) = self.metric.dataset, self.folds[fold]
        training = TrainingRows(dataset, model, self._subsample(train, round(share * len(train))))
        encoded = training, training.blank.encode(dataset.features.iloc[scored])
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
            for code in np.unique(codes := target.values[rows]):
                members = codes == code
                places[members] = np.arange(members.sum()) / members.sum()
        return np.sort(rows[np.argsort(places, kind="stable")[: max(count, (places == 0).sum())]])

    def refit(
        self, stages: Sequence[tuple[Params, int]], rows: Rows
    ) -> tuple[bytes, dict[str, float]]:
        """The pickled predictor that a schedule gives on `rows`, and its measures."""
        model, _ = self.models.pick(stages[-1][0])
        training = TrainingRows(self.metric.dataset, model, rows)
        fit = None
        for params, budget in stages:
            fit = self._train(training, self.models.pick(params)[1], budget, fit)
        assert fit is not None
        training.add_probabilities(fit.predictor)
        return _pickled(fit.predictor), self._measure(fit.predictor, rows)

    def fit_once(self, model: str, params: dict[str, Any]) -> bytes:
        """The pickled predictor that a plain fit gives on the search's rows, outside the space."""
        rows = self.folds.split.search
        training = TrainingRows(self.metric.dataset, self.models.models[model], rows)
        training.add_probabilities(predictor := training.fit(params).predictor)
        return _pickled(predictor)

    def why_unsaveable(self, params: Params) -> str | None:
        """Fits a few rows and saves the model. A fit that fails is left for the search to show."""
        model, own = self.models.pick(params)
        rows = self._subsample(self.folds.split.search, REHEARSAL_ROWS)
        try:
            fit = self._train(TrainingRows(self.metric.dataset, model, rows), own, 1, None)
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
