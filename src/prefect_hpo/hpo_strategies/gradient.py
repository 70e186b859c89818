"""Strategies that use the gradient of the validation loss: descents, and a Gaussian process.

A descent's trial takes a block of steps in each job, and its space holds only settings such as
the step size. What is descended lives in the workers' checkpoints, so a journal stays small.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from pydantic import Field, create_model
from scipy.spatial.distance import cdist

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.core.space import Floats, Params, Range, params_key
from prefect_hpo.hpo_strategies.catalog import make_sampler
from prefect_hpo.hpo_strategies.model_based.base import GOOD_POINTS, maximise
from prefect_hpo.hpo_strategies.model_based.gaussian_process import Gp, Kernel, Posterior
from prefect_hpo.hpo_strategies.sampler import Evidence
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.descent import (
    DESCENT,
    INNER_LOSS,
    KERNEL,
    UNROLLED_MLP,
    DescentSettings,
    GradientPreset,
)
from prefect_hpo.study.settings import Settings

_ONE_RUN = {"step_size": (0.003, 0.03, 0.1)}
_NETWORK = {"training_steps": 2000, "rows": 10**9}
_DEEP_NETWORK = {**_NETWORK, "layers": (64, 64, 64)}
LENGTHS = (0.15, 0.3, 0.6, 1.2, 2.4)
NOISES = (1e-8, 1e-4, 1e-2)
MOST_STRETCH = 10.0
MOST_VALUES = 100
MOST_SLOPES = 200
NUDGE = 1e-6

_KERNEL_SPANS = {"penalty": (1e-3, 0.1, 100.0), "length_scale": (0.3, 3.0, 100.0)}
_NETWORK_SPANS = {"weight_decay": (1e-3, 1.0, 100.0), "learning_rate": (1e-3, 0.01, 0.05)}


class DescentOptions(Settings):
    sampler: str | dict[str, Any] = Field("random", description="Chooses each descent's settings")


def _options(*names: str) -> Any:
    """An `Options` class with some of the shared settings."""
    known = DescentSettings.model_fields
    fields: dict[str, Any] = {name: (known[name].annotation, known[name]) for name in names}
    return create_model("Options", __base__=DescentOptions, **fields)


class Descents(Strategy):
    """Takes each descent to full budget, in blocks of the smallest budget."""

    needs = Needs.CHECKPOINTS

    def __init__(self, problem: Problem, options: DescentOptions) -> None:
        super().__init__(problem, options)
        self.sampler = make_sampler(options.sampler, problem)
        self._paused: deque[Job] = deque()

    def ask(self) -> Job | None:
        resource = self.problem.resource
        if self._paused:
            earlier = self._paused.popleft()
            budget = min(earlier.budget + resource.low, resource.high)
            return self.job(earlier.params, budget, trial=earlier.trial, parent=earlier.number)
        params = self.draw()
        return None if params is None else self.job(params, resource.low)

    def learn(self, job: Job, result: Result) -> Sequence[int]:
        if result.loss is not None and not job.last:
            self._paused.append(job)
        return ()


class Hypergradient(Descents):
    """Implicit or unrolled differentiation of training."""

    takes_bilevel = True
    gradient_presets = {
        "linear": GradientPreset(DESCENT, 3, 5, 40),
        "svm": GradientPreset(DESCENT, 1, 5, 20, KERNEL),
        "mlp": GradientPreset(DESCENT, 1, 4, 12, UNROLLED_MLP),
    }
    Options = _options(*(name for name in DescentSettings.model_fields if name != "response"))


class SelfTuning(Descents):
    """Differentiation through a learned response of the weights to the hyperparameters."""

    gradient_presets = {"mlp": GradientPreset(_ONE_RUN, 1, 250, 500, _NETWORK, "self_tuning")}
    Options = _options("response", "training_steps", "splits", "patience", "layers")


class Darts(Descents):
    """Differentiation of a softmax mixture of architectures."""

    gradient_presets = {"mlp": GradientPreset(_ONE_RUN, 1, 300, 300, _DEEP_NETWORK, "darts")}
    Options = _options("training_steps", "splits", "patience", "layers")


@dataclass(frozen=True)
class Readings:
    """Observed values and slopes, at rows of `features`. An axis of -1 marks a value."""

    features: Floats
    axes: np.ndarray
    targets: Floats

    @classmethod
    def of(cls, features: Floats, values: Floats, slopes: Floats) -> "Readings":
        """The values, then each slope that is not NaN. `slopes` has the shape of `features`."""
        rows, axes = np.nonzero(~np.isnan(slopes))
        return cls(
            np.concatenate([features, features[rows]]),
            np.append(np.full(len(values), -1), axes),
            np.append(values, slopes[rows, axes]),
        )


def covariance(lengths: Floats, left: Readings, right: Readings) -> Floats:
    """The covariances of values and slopes, under a Matérn 5/2 kernel of unit variance."""

    def along(own: Readings, other: Readings) -> Floats:
        mine = own.features[np.arange(len(own.axes)), own.axes]
        return np.asarray((mine - other.features[:, own.axes]).T / lengths[own.axes, None] ** 2)

    value, slope = Kernel(lengths, 1.0, 0.0).with_slope(left.features, right.features)
    to_right = along(right, left).T
    from_values = np.where(right.axes < 0, value, -slope * to_right)
    if (left.axes < 0).all():
        return from_values
    to_left = along(left, right)
    bend = 25 / 3 * np.exp(-(5**0.5) * cdist(left.features / lengths, right.features / lengths))
    same = (left.axes[:, None] == right.axes) / lengths[right.axes] ** 2
    both = slope * same + bend * to_left * to_right
    from_slopes = np.where(right.axes < 0, -slope * to_left, both)
    return np.where(left.axes[:, None] < 0, from_values, from_slopes)


class DerivativeProcess:
    """A Gaussian process on values and slopes, with mean zero and the likeliest signal variance."""

    def __init__(self, seen: Readings, lengths: Floats, noise: float) -> None:
        self.seen, self.lengths, self.noise = seen, lengths, noise
        matrix = covariance(lengths, seen, seen)
        self._posterior = Posterior(matrix + noise * np.diag(matrix.diagonal()), seen.targets)
        self.signal = float(np.mean(seen.targets * self._posterior.weights))
        self.deviance = len(matrix) * np.log(self.signal) + self._posterior.log_determinant

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        asked = Readings(features, np.full(len(features), -1), np.empty(0))
        cross = covariance(self.lengths, asked, self.seen)
        return self._posterior.mean(cross), self._posterior.std(cross, 1.0, self.signal)


def _fit_process(seen: Readings) -> DerivativeProcess:
    """The likeliest of a few kernels. Lengths are shorter where slopes are steeper."""
    width, is_slope = seen.features.shape[1], seen.axes >= 0
    counts = np.bincount(seen.axes[is_slope], minlength=width)
    squares = np.bincount(seen.axes[is_slope], seen.targets[is_slope] ** 2, width)
    usual = squares.sum() / max(counts.sum(), 1) or 1.0
    # The usual slope counts as one more reading, so that a few flat ones rule nothing out.
    stretch = np.sqrt(usual * (counts + 1) / (squares + usual)).clip(max=MOST_STRETCH)
    fits = (DerivativeProcess(seen, stretch * n, noise) for n, noise in product(LENGTHS, NOISES))
    return min(fits, key=lambda process: process.deviance)


class GradientGp(Gp):
    """Bayesian optimisation that conditions on each trial's gradient too.

    It acts as `gp` until it has gradients, and with several objectives, whose blend has none.
    """

    gradient_presets = {
        "linear": GradientPreset({"penalty": (1e-3, 1.0, 1e5)}, 10),
        "svm": GradientPreset(_KERNEL_SPANS, 15, settings=KERNEL),
        "mlp": GradientPreset(_NETWORK_SPANS, 15, settings=UNROLLED_MLP),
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
            is_known = name in params and np.isfinite(gradient.get(name, np.nan))
            if is_known and isinstance(each, Range):
                smooth = Range(each.low, each.high, each.log, prior=each.prior)
                low, high = np.clip(smooth.to_unit(params[name]) + np.array([-NUDGE, NUDGE]), 0, 1)
                rate = (smooth.from_unit(high) - smooth.from_unit(low)) / (high - low)
                span = each.to_unit(each.high) - each.to_unit(each.low)
                slopes[column] = gradient[name] * rate / span
        return slopes[self.encoding.owners]

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        own = evidence.since(evidence.borrowed)
        unknown = np.nan, np.full(len(self.encoding.owners), np.nan)
        known = [self._known.get(params_key(params), unknown) for params in own.params]
        values, slopes = (np.array([each[part] for each in known]) for part in (0, 1))
        differ = len(np.unique(values[~np.isnan(values)])) > 1
        if self.problem.objectives or not differ or np.isnan(slopes).all():
            return super().propose(evidence, pending, rng)
        targets, slopes = _warped_with_slopes(values, slopes)
        order = np.argsort(targets, kind="stable")[:MOST_VALUES]
        points = own.points[order]
        targets, slopes = targets[order], slopes[order]
        counted = (~np.isnan(slopes)).sum(axis=1).cumsum()
        slopes[counted > max(MOST_SLOPES, counted[0])] = np.nan
        model = _fit_process(Readings.of(self.encoding.features(points), targets, slopes))
        if len(pending):
            model = _with_pending(model, self.encoding.features(pending), targets[0])
        score = self.scorer(model, targets[0], self.options.acquisition)
        return maximise(score, self.encoding, points[:GOOD_POINTS], rng)


def _warped_with_slopes(values: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Both standardised, with the bad tail compressed. NaN, a failure, becomes the worst value."""
    excess = values - np.nanmin(values)
    usual = np.median(excess[excess > 0])
    excess = np.nan_to_num(excess, nan=np.nanmax(excess) + usual)
    targets = np.log1p(excess / usual)
    slopes = slopes / (usual + excess[:, None])
    return (targets - targets.mean()) / targets.std(), slopes / targets.std()


def _with_pending(model: DerivativeProcess, features: Floats, best: float) -> DerivativeProcess:
    """The model, with running trials taken to score as it expects, and bring no improvement."""
    seen = model.seen
    believed = Readings(
        np.concatenate([seen.features, features]),
        np.append(seen.axes, np.full(len(features), -1)),
        np.append(seen.targets, np.maximum(model.predict(features)[0], best)),
    )
    return DerivativeProcess(believed, model.lengths, model.noise)
