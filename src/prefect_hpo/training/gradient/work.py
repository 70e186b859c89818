"""Jobs that descend a hypergradient, of a model on a table or of a user's own losses.

On a table, hyperparameters are learned inside each fold's training rows and scored on the rest.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.space import Params, params_key
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.descent import INNER_LOSS, DescentSettings
from prefect_hpo.study.models import Model
from prefect_hpo.study.schema import Bilevel
from prefect_hpo.training.fitting import TrainingRows
from prefect_hpo.training.gradient.sample import Learner, Sample, Values, inner_folds
from prefect_hpo.training.table_work import TableWork

if TYPE_CHECKING:
    from prefect_hpo.training.gradient.descent import Descent, Point
STEPS = "steps"


@dataclass
class Progress:
    """A descent's checkpoint. Step 0 is a candidate too, so descending never scores worse."""

    state: Any
    best: Result
    best_state: Any
    steps: int = 0
    best_steps: int = 0

    @classmethod
    def begin(cls, state: Any, score: Callable[[Any], Result]) -> "Progress":
        return cls(state, score(state), state)

    def run(
        self,
        job: Job,
        block: int,
        patience: int,
        advance: Callable[[Any, int], Any],
        score: Callable[[Any], Result],
    ) -> Result:
        """Descend to the job's budget, unless `patience` blocks in a row have brought no gain."""
        while self.steps < job.budget and self.steps - self.best_steps < patience * block:
            count = min(block, job.budget - self.steps)
            self.state, self.steps = advance(self.state, count), self.steps + count
            result = score(self.state)
            if _loss(result) < _loss(self.best):
                self.best, self.best_state, self.best_steps = result, self.state, self.steps
        return replace(self.best, chosen={STEPS: self.best_steps} if job.last else {})


def _loss(result: Result) -> float:
    return math.inf if result.loss is None or math.isnan(result.loss) else result.loss


@dataclass(kw_only=True)
class DescentWork(TableWork):
    """The work of a descent on a table. `learner` names the model that is differentiated."""

    learner: str
    settings: DescentSettings
    _learned: dict[tuple[str, int], Values] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        return next(iter(self.models.models.values()))

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        return dict(params)

    def learner_on(self, training: TrainingRows, rows: Rows) -> Any:
        from prefect_hpo.training.gradient import one_run, presets

        inner = inner_folds(self.folds, rows, self.settings)
        sample = Sample.of(training, rows, inner, len(self.folds.split.search))
        learners: dict[str, Any] = {**presets.PRESETS, **one_run.LEARNERS}
        return learners[self.learner](sample, self.settings)

    def fold_learner(self, fold: int) -> Any:
        return self.learner_on(self.encode(self.model, fold, 1.0)[0], self.folds[fold][0])

    def check(self) -> None:
        """Raises for a method that is too large for the model. Nothing is trained."""
        self.fold_learner(0)

    def run(self, job: Job, checkpoint: Progress | None) -> tuple[Result, Any]:
        learners: list[Learner] = [self.fold_learner(fold) for fold in range(self.folds.count)]

        def advance(states: list[Any], steps: int) -> list[Any]:
            pairs = zip(learners, states, strict=True)
            return [learner.advance(state, job.params, steps) for learner, state in pairs]

        def score(states: list[Any]) -> Result:
            return self.score(a.estimator(b) for a, b in zip(learners, states, strict=True))

        progress = checkpoint or Progress.begin([one.start(job.params) for one in learners], score)
        result = progress.run(job, self.resource.low, self.settings.patience, advance, score)
        return result, progress

    def score(self, estimators: Iterable[Any]) -> Result:
        """The study's metric for each fold's fitted estimator."""
        losses: list[float] = []
        measures: dict[str, float] = {}
        for fold, estimator in enumerate(estimators):
            training, encoded = self.encode(self.model, fold, 1.0)
            predictor, scored = as_predictor(training, estimator), self.folds[fold][1]
            losses.append(-self.metric.predictions(predictor, scored, encoded).score())
            measures = measures if fold else self._measure(predictor, scored)
        return Result(fmean(losses), tuple(losses), measures=measures)

    def _final_state(self, learner: Any, params: Values) -> Any:
        """The state at the chosen step, reached in the same blocks as in the search."""
        state, block = learner.start(params), self.resource.low
        for done in range(0, params[STEPS], block):
            state = learner.advance(state, params, min(block, params[STEPS] - done))
        return state

    def recipe(self, stages: Sequence[tuple[Params, int]]) -> None:
        """A descent has none, since it needs the search's own settings and folds."""

    def refit(
        self, stages: Sequence[tuple[Params, int]], rows: Rows
    ) -> tuple[bytes, dict[str, float]]:
        params, training = stages[-1][0], TrainingRows(self.metric.dataset, self.model, rows)
        learner = self.learner_on(training, rows)
        state = self._final_state(learner, params)
        self._learned[params_key(params), len(rows)] = learner.learned(state)
        predictor = as_predictor(training, learner.estimator(state))
        return cloudpickle.dumps(vars(predictor)), self._measure(predictor, rows)

    def learned(self, params: Params, rows: Rows) -> Values:
        """What the refit on `rows` learned. It is repeated if another worker ran it."""
        key = params_key(params), len(rows)
        if key not in self._learned:
            self.refit([(params, 0)], rows)
        return self._learned[key]


class SlopeWork(DescentWork):
    """Scores a preset at a trial's shared values, with the gradient in them for `gradient_gp`."""

    def run(self, job: Job, checkpoint: Progress | None) -> tuple[Result, Any]:
        learners = [self.fold_learner(fold) for fold in range(self.folds.count)]
        points = [learner.at_shared(job.params) for learner in learners]
        slopes = [learners[n].shared_gradient(job.params, at) for n, at in enumerate(points)]
        result = self.score(learners[n].estimator(at) for n, at in enumerate(points))
        return replace(
            result,
            measures=result.measures | {INNER_LOSS: fmean(point.value for point in points)},
            gradient={name: fmean(each[name] for each in slopes) for name in slopes[0]},
        ), None

    def _final_state(self, learner: Any, params: Values) -> Any:
        return learner.at_shared(params)


def as_predictor(training: TrainingRows, estimator: Any) -> Predictor:
    predictor = copy(training.blank)
    predictor.estimator, predictor.coded = estimator, True
    return predictor


class BilevelWork(Work):
    """The work of a descent on a user's own losses."""

    def __init__(self, problem: Bilevel, settings: DescentSettings, block: int) -> None:
        self.problem, self.settings, self.block = problem, settings, block
        self._finished: dict[str, Any] = {}

    @cached_property
    def _descent(self) -> "Descent":
        from prefect_hpo.training.gradient.descent import Descent, Hypergradient
        from prefect_hpo.training.gradient.runtime import jax

        given = self.problem
        weights, hyper = jax.tree.map(lambda a: np.asarray(a, float), (given.weights, given.hyper))
        hypergradient = Hypergradient(replace(given, weights=weights, hyper=hyper), self.settings)
        return Descent(hypergradient, [jax.device_put(given.data)])

    def check(self) -> None:
        """Raises unless JAX can trace each loss to a single number. Nothing is trained."""
        from prefect_hpo.training.gradient.runtime import jax

        problem, (data,) = self._descent.hypergradient.problem, self._descent.splits
        for name in ("training_loss", "validation_loss", "check_loss"):
            if (loss := getattr(problem, name)) is not None:
                answer = jax.eval_shape(loss, problem.weights, problem.hyper, data)
                if getattr(answer, "shape", None) != ():
                    raise InputError(f"{name} must return one number. Take a sum or a mean.")

    def _score(self, point: "Point") -> Result:
        hypergradient, (data,) = self._descent.hypergradient, self._descent.splits
        loss = hypergradient.flat(self.problem.check_loss or self.problem.validation_loss)
        value = float(loss(point.warm[0][0], point.hyper, data))
        return Result(value, (value,))

    def run(self, job: Job, checkpoint: Progress | None) -> tuple[Result, Any]:
        params: dict[str, Any] = job.params
        start = np.asarray(self._descent.hypergradient.start)
        progress = checkpoint or Progress.begin(self._descent.at(start), self._score)

        def advance(point: "Point", steps: int) -> "Point":
            # The user's loss has a scale of its own, which the pull must share.
            pull = params.get("shrinkage", 0.0) * abs(point.value) / start.size
            return replace(self._descent, pull=pull).advance(point, params["step_size"], steps)

        result = progress.run(job, self.block, self.settings.patience, advance, self._score)
        if job.last:
            self._finished[params_key(params | result.chosen)] = progress.best_state.hyper
        return result, progress

    def learned(self, params: dict[str, Any]) -> Any:
        """A trial's best `hyper`. The descent is repeated if another worker finished it."""
        from prefect_hpo.training.gradient.runtime import jax

        if (key := params_key(params)) not in self._finished:
            self.run(Job(0, 0, params, params[STEPS]), None)
        hyper = self._descent.hypergradient.hyper_of(self._finished[key])
        return jax.tree.map(lambda each: np.array(each)[()], hyper)
