"""Jobs that take a trial through samples of rows and then the folds, for as long as it keeps up."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.models import Model
from prefect_hpo.training.counts import Counting, Curve, best_count, is_over, mean_curve
from prefect_hpo.training.table_work import TableWork, over_folds
from prefect_hpo.training.watching import Respond, Watch


@dataclass
class RaceWork(TableWork):
    """`countings` is by model name. `screens` are shares of the first fold's training rows."""

    countings: dict[str, Counting] = field(default_factory=dict)
    screens: tuple[float, ...] = ()

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        bars = iter(job.bars)
        screens: tuple[float, ...] = ()
        for share in self.screens:
            result = self._merge(job, [self._stage(job, 0, share, [], bar := next(bars, None))])
            screens += result.fold_losses
            if _trails(result, bar):
                return replace(result, fold_losses=(), screens=screens, lost=True), None
        folds: list[Result] = []
        for fold in range(self.folds.count):
            folds.append(self._stage(job, fold, 1.0, folds, bar := next(bars, None)))
            result = replace(self._merge(job, folds), screens=screens)
            if len(folds) < self.folds.count and _trails(result, bar):
                return replace(result, lost=True), None
        return result, None

    def _stage(
        self, job: Job, fold: int, share: float, earlier: list[Result], bar: float | None
    ) -> Result:
        model, params = self.models.pick(job.params)
        if (counting := self.countings.get(model.name)) is None:
            return self.score_fold(model, params, fold, share, measured=not earlier)
        counting = counting.including(params[counting.parameter])
        curves = [dict(each.curve) for each in earlier]
        counts = list(curves[-1] if curves and counting.watcher else counting.counts)
        params[counting.parameter] = counts[-1]
        if counting.watcher is None:
            return self.score_fold(model, params, fold, share)

        def stop(curve: Curve) -> bool:
            return is_over(mean_curve([*curves, curve]), counts[-1], bar)

        return Result(curve=tuple(self.trace(model, params, fold, share, counts, stop).items()))

    def score_fold(
        self, model: Model, params: dict[str, Any], fold: int, share: float, measured: bool = False
    ) -> Result:
        training, encoded = self.encode(model, fold, share)
        return self.assess(training, training.fit(params).predictor, fold, encoded, measured)

    def trace(
        self,
        model: Model,
        params: dict[str, Any],
        fold: int,
        share: float,
        counts: list[int],
        stop: Callable[[Curve], bool],
    ) -> Curve:
        """One fit's loss at each of `counts`, until `stop` ends it."""
        training, encoded = self.encode(model, fold, share)
        predictor, watcher = training.unfitted(params), self.countings[model.name].watcher
        curve: Curve = {}

        def look(count: int, respond: Respond) -> bool:
            curve[count] = loss_of(self.metric, predictor, self.folds[fold][1], respond)
            return stop(curve)

        assert watcher is not None
        training.watch(predictor, watcher, Watch(encoded, counts, look))
        return curve

    def _merge(self, job: Job, folds: list[Result]) -> Result:
        """Every fold counts at one iteration count. Each at its own best would flatter it."""
        model, _ = self.models.pick(job.params)
        if (counting := self.countings.get(model.name)) is None:
            return over_folds(folds)
        if (count := counting.final) is None:
            curves = [dict(each.curve) for each in folds]
            count = best_count(curve := mean_curve(curves))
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
