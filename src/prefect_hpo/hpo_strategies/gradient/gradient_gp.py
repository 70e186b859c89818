"""Bayesian optimisation whose Gaussian process observes gradients as well as values."""

import numpy as np
from pydantic import Field

from prefect_hpo.core.dimensions import Range
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params, params_key
from prefect_hpo.hpo_strategies.gradient.sloped_process import (
    Readings,
    SlopedProcess,
    fit_sloped_process,
)
from prefect_hpo.hpo_strategies.history import Evidence
from prefect_hpo.hpo_strategies.model_based.acquisition import maximise
from prefect_hpo.hpo_strategies.model_based.base import GOOD_POINTS
from prefect_hpo.hpo_strategies.model_based.gp import Gp
from prefect_hpo.study.descent import INNER_LOSS, KERNEL, UNROLLED_NETWORK, GradientPreset

MOST_VALUES = 100
MOST_SLOPES = 200
NUDGE = 1e-6

_KERNEL_SPANS = {"penalty": (1e-3, 0.1, 100.0), "length_scale": (0.3, 3.0, 100.0)}
_NETWORK_SPANS = {"weight_decay": (1e-3, 1.0, 100.0), "learning_rate": (1e-3, 0.01, 0.05)}


class GradientGp(Gp):
    """Acts as `gp` until it has gradients, and with several objectives, whose blend has none."""

    gradient_presets = {
        "linear": GradientPreset({"penalty": (1e-3, 1.0, 1e5)}, 10),
        "svm": GradientPreset(_KERNEL_SPANS, 15, settings=KERNEL),
        "mlp": GradientPreset(_NETWORK_SPANS, 15, settings=UNROLLED_NETWORK),
    }

    class Options(Gp.Options):
        startup: int = Field(3, ge=2, description="Results needed before the first model")

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._known: dict[str, tuple[float, Floats]] = {}

    def observe(self, job: Job, result: Result) -> None:
        is_full = job.budget == self.problem.resource.high
        if result.loss is None or not is_full or self.problem.violation(result):
            return
        value = result.measures.get(INNER_LOSS, result.loss)
        self._known[params_key(job.params)] = value, self._slopes(job.params, result.gradient)

    def _slopes(self, params: Params, gradient: dict[str, float]) -> Floats:
        """The gradient by each feature, through the range's scale and prior; NaN if unknown."""
        slopes = np.full(len(self.space.free), np.nan)
        for column, name in enumerate(self.space.free):
            each = self.space.dimensions[name]
            if (
                np.isfinite(gradient.get(name, np.nan))
                and name in params
                and isinstance(each, Range)
            ):
                smooth = Range(each.low, each.high, each.log, prior=each.prior)
                low, high = np.clip(smooth.to_unit(params[name]) + np.array([-NUDGE, NUDGE]), 0, 1)
                rate = (smooth.from_unit(high) - smooth.from_unit(low)) / (high - low)
                span = each.to_unit(each.high) - each.to_unit(each.low)
                slopes[column] = gradient[name] * rate / span
        return slopes[self.encoding.owners]

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        own = evidence.params[evidence.borrowed :]
        unknown = np.nan, np.full(len(self.encoding.owners), np.nan)
        known = [self._known.get(params_key(params), unknown) for params in own]
        values, slopes = (np.array([each[part] for each in known]) for part in (0, 1))
        differ = len(np.unique(values[~np.isnan(values)])) > 1
        if self.problem.objectives or not differ or np.isnan(slopes).all():
            return super().propose(evidence, pending, rng)
        targets, slopes = _warped(values, slopes)
        order = np.argsort(targets, kind="stable")[:MOST_VALUES]
        points = evidence.points[evidence.borrowed :][order]
        targets, slopes = targets[order], slopes[order]
        counted = (~np.isnan(slopes)).sum(axis=1).cumsum()
        slopes[counted > max(MOST_SLOPES, counted[0])] = np.nan
        model = fit_sloped_process(Readings.of(self.encoding.features(points), targets, slopes))
        if len(pending):
            model = _with_pending(model, self.encoding.features(pending), targets[0])
        score = self.scorer(model, targets[0], self.options.acquisition)
        return maximise(score, self.encoding, points[:GOOD_POINTS], rng)


def _warped(values: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Standardised, with the bad tail compressed smoothly. NaN, a failure, becomes the worst."""
    excess = values - np.nanmin(values)
    usual = np.median(excess[excess > 0])
    excess = np.nan_to_num(excess, nan=np.nanmax(excess) + usual)
    targets = np.log1p(excess / usual)
    slopes = slopes / (usual + excess[:, None])
    return (targets - targets.mean()) / targets.std(), slopes / targets.std()


def _with_pending(model: SlopedProcess, features: Floats, best: float) -> SlopedProcess:
    """A running trial is taken to bring what the model expects, and no improvement."""
    seen = model.seen
    believed = Readings(
        np.concatenate([seen.features, features]),
        np.append(seen.axes, np.full(len(features), -1)),
        np.append(seen.targets, np.maximum(model.predict(features)[0], best)),
    )
    return SlopedProcess(believed, model.lengths, model.noise)
