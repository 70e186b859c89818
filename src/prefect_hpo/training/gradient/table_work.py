"""Jobs that learn hyperparameters inside each fold's training rows, and score them on the rest."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import cloudpickle

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.space import Params, params_key
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.descent import INNER_LOSS, DescentSettings
from prefect_hpo.study.models import Model
from prefect_hpo.training.fitting import TrainingRows
from prefect_hpo.training.gradient.progress import STEPS, Progress, repeat
from prefect_hpo.training.gradient.sample import Learner, Sample, Values, inner_folds
from prefect_hpo.training.table_work import TableWork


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

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        learners: list[Learner] = [self.fold_learner(fold) for fold in range(self.folds.count)]

        def advance(states: list[Any], steps: int) -> list[Any]:
            pairs = zip(learners, states, strict=True)
            return [learner.advance(state, job.params, steps) for learner, state in pairs]

        def score(states: list[Any]) -> Result:
            return self.score(a.estimator(b) for a, b in zip(learners, states, strict=True))

        progress = checkpoint or Progress.begin(
            [each.start(job.params) for each in learners], score
        )
        return progress.run(
            job, self.resource.low, self.settings.patience, advance, score
        ), progress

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
        def advance(state: Any, steps: int) -> Any:
            return learner.advance(state, params, steps)

        return repeat(learner.start(params), params[STEPS], self.resource.low, advance)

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
        if (key := (params_key(params), len(rows))) not in self._learned:
            self.refit([(params, 0)], rows)
        return self._learned[key]


class SlopeWork(DescentWork):
    """For `gradient_gp`: a trial sets a preset's shared values, and reports a gradient in them."""

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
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
