"""Jobs that cross-validate an estimator on whatever input scikit-learn's own searches take."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from sklearn.base import clone

from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.space import Params, Space
from prefect_hpo.data.sklearn_private import fit_and_score
from prefect_hpo.study.schema import CrossValidation

BRANCH = "subspace"
_KEPT = ("test_scores", "train_scores", "fit_time", "score_time")


def fit_fold(validation: CrossValidation, params: dict[str, Any], fold: int) -> dict[str, Any]:
    """One fit and its scores, by the function that GridSearchCV uses."""
    train, test = validation.splits[fold % len(validation.splits)]
    scores: dict[str, Any] = fit_and_score(
        clone(validation.estimator),
        validation.x,
        validation.y,
        train=train,
        test=test,
        parameters=params,
        verbose=0,
        return_times=True,
        **validation.arguments,
    )
    return scores


@dataclass
class EstimatorWork(Work):
    """Cross-validates an estimator. With `by_folds`, a job's budget is its number of folds."""

    validation: CrossValidation
    space: Space
    by_folds: bool

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        folds = job.folds or range(job.budget if self.by_folds else self.validation.folds)
        fits, bars = dict(checkpoint or {}), iter(job.bars)
        for fold in folds:
            if fold not in fits:
                fits[fold] = fit_fold(self.validation, self.own_params(job.params, 0), fold)
            result = self._result({each: fits[each] for each in folds if each in fits})
            bar = next(bars, None)
            if fold != folds[-1] and bar is not None and (result.loss or 0.0) > bar:
                return replace(result, lost=result.error is None), None
        return result, fits if self.by_folds else None

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        """The arguments for `set_params`. In a list of spaces, names end in their space's index."""
        resolved = self.space.resolve(params)
        if BRANCH not in resolved:
            return resolved
        return {name.rpartition(" ")[0]: each for name, each in resolved.items() if name != BRANCH}

    def _score(self, fit: dict[str, Any]) -> float:
        scores = fit["test_scores"]
        if not isinstance(scores, dict):
            return float(scores)
        return float(scores.get(self.validation.metric, next(iter(scores.values()))))

    def _result(self, fits: dict[int, dict[str, Any]]) -> Result:
        details = {
            str(fold): {key: _plain(fit[key]) for key in _KEPT if key in fit}
            for fold, fit in fits.items()
        }
        losses = tuple(-self._score(fit) for fit in fits.values())
        if all(map(math.isfinite, losses)):
            return Result(fmean(losses), losses, details=details)
        trace = next((each["fit_error"] for each in fits.values() if each["fit_error"]), None)
        cause = trace.strip().rpartition("\n  ")[2].partition("\n")[2] if trace else ""
        error = f"{cause}\n\n{trace}" if trace else "The score is not a finite number."
        return Result(error=error, details=details)


def _plain(scores: Any) -> Any:
    return {k: float(v) for k, v in scores.items()} if isinstance(scores, dict) else float(scores)
