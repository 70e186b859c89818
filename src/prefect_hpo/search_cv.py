"""A drop-in for GridSearchCV and RandomizedSearchCV that runs as a flow and logs to MLflow."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import KFold, RepeatedKFold, RepeatedStratifiedKFold, check_cv
from sklearn.utils import get_tags, indexable

from prefect_hpo import api
from prefect_hpo.core.errors import InputError, SearchError, TrialsFailedError
from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.data import sklearn_private
from prefect_hpo.engine.kinds.function import joined_space
from prefect_hpo.hpo_strategies.catalog import needs_of
from prefect_hpo.study.loading import load_function_study
from prefect_hpo.study.schema import CrossValidation, EstimatorStudy, FunctionStudy
from prefect_hpo.training.estimator_work import fit_fold
from prefect_hpo.workers.local_pool import core_count

RACE_REPEATS = 20


@dataclass(repr=False, eq=False)
class FlowSearchCV(sklearn_private.BaseSearchCV):  # type: ignore[misc]
    """Searches an estimator's parameters with any strategy, by scikit-learn's conventions.

    `space` takes lists, ranges, SciPy and Optuna distributions, or a list of such spaces. Without
    a `strategy`, a space of lists alone and no budget is searched as a grid, and any other by
    `auto`. `param_grid`, `param_distributions`, `n_iter`, `n_jobs` and `random_state` are
    scikit-learn's names for `space`, `trials`, `workers` and `seed`. `options` holds further
    study keys, such as `trial_timeout`. The rest is as for GridSearchCV.

    A pruned trial has NaN for the folds that it never reached, and so for its mean.
    `cv_results_` also has the columns `state` and `trial`. `result_` holds the run's ids and links.
    """

    estimator: Any
    space: Any = None
    _: KW_ONLY
    strategy: str | Mapping[str, Any] | None = None
    trials: int | None = None
    timeout: float | str | None = None
    workers: int | None = None
    seed: int | None = None
    name: str | None = None
    options: Mapping[str, Any] | None = None
    scoring: Any = None
    cv: Any = None
    refit: Any = True
    verbose: int = 0
    error_score: Any = np.nan
    return_train_score: bool = False
    param_grid: Any = None
    param_distributions: Any = None
    n_iter: int | None = None
    n_jobs: int | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Searches. `params` reach the estimator, splitter and scorers as in GridSearchCV."""
        scorers, routed = sklearn_private.scorer_and_routes(self, X, params)
        X, y = indexable(X, y)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(splitter.split(X, y, **routed.splitter.split))
        if not splits:
            raise InputError("cv gave no splits. Pass a list, or a generator that is not used up.")
        self.n_splits_ = len(splits)
        arguments = {
            "scorer": scorers,
            "fit_params": routed.estimator.fit,
            "score_params": routed.scorer.score,
            "return_train_score": self.return_train_score,
            "error_score": self.error_score,
        }
        named = (each for each in (self.scoring, self.refit) if isinstance(each, str))
        splits += self._repeats(splitter, X, y)
        validation = CrossValidation(
            estimator=clone(self.estimator),
            x=X,
            y=y,
            splits=splits,
            folds=self.n_splits_,
            metric=next(named, "score"),
            arguments=arguments,
        )
        scores = self._tabulate(self._search(validation), validation)[0]["test_scores"]
        self.multimetric_ = isinstance(scores, dict)
        if self.multimetric_:
            sklearn_private.check_refit(self, scores)
        self.scorer_ = sklearn_private.unwrap_scorers(scorers)
        if self.refit or not self.multimetric_:
            self._choose_best(self.refit if self.multimetric_ else "score")
        if self.refit:
            self._refit(X, y, routed.estimator.fit)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        tags.array_api_support = False  # A device's arrays do not travel to worker processes.
        return tags

    def _one_of(self, *names: str) -> Any:
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} mean the same. Give one of them.")
        return getattr(self, given[0]) if given else None

    def _study(self, validation: CrossValidation) -> FunctionStudy:
        if (spaces := self._one_of("space", "param_grid", "param_distributions")) is None:
            raise InputError('FlowSearchCV needs a space, such as {"C": [0.1, 1, 10]}.')
        space, trials = joined_space(spaces), self._one_of("trials", "n_iter")
        is_grid = all(isinstance(v, list | tuple | range | np.ndarray) for v in space.values())
        is_grid &= trials is self.timeout is self.param_distributions is None
        workers = self._one_of("workers", "n_jobs")
        return load_function_study(
            validation,
            EstimatorStudy,
            name=self.name or f"{type(self.estimator).__name__}-search",
            space=space,
            strategy=self.strategy or ("grid" if is_grid else None),
            trials=trials,
            timeout=self.timeout,
            workers=max(core_count() + 1 + workers, 1) if workers and workers < 0 else workers,
            seed=self._seed(),
            **(self.options or {}),
        )

    def _seed(self) -> int:
        seed = self._one_of("seed", "random_state")
        return int(seed.randint(2**31)) if isinstance(seed, np.random.RandomState) else seed or 0

    def _repeats(self, splitter: Any, X: Any, y: Any) -> list[Any]:
        """Further folds for a strategy that races over many, where cv is only a count."""
        if not needs_of(self.strategy).repeated_folds or not isinstance(self.cv, int | None):
            return []
        repeated = RepeatedKFold if isinstance(splitter, KFold) else RepeatedStratifiedKFold
        options = {"n_splits": self.n_splits_, "n_repeats": RACE_REPEATS}
        return list(repeated(**options, random_state=self._seed()).split(X, y))

    def _search(self, validation: CrossValidation) -> list[dict[str, Any]]:
        try:
            self.result_ = result = api.launch(self._study(validation), progress=self.verbose > 0)
        except TrialsFailedError as failure:
            self._raise_own_error(validation, failure.failed)
            raise InputError(str(failure)) from None
        candidates: list[dict[str, Any]] = vars(result).pop("candidates")
        if failed := [each for each in candidates if each["error"]]:
            if self.error_score == "raise":
                self._raise_own_error(validation, [(e["params"], e["error"]) for e in failed])
                raise SearchError(failed[0]["error"])
            cause = failed[0]["error"].partition("\n\n")[0]
            message = f"{len(failed)} of {len(candidates)} trials failed. The first: {cause}"
            warnings.warn(message, FitFailedWarning, stacklevel=3)
        return candidates

    def _raise_own_error(self, validation: CrossValidation, failed: Sequence[Any]) -> None:
        """Repeats a fit that raised, so that the caller gets the estimator's own exception."""
        validation.arguments["error_score"] = "raise"
        for params in [params for params, error in failed if "\n\n" in error][:1]:
            for fold in range(validation.folds):
                fit_fold(validation, params, fold)

    def _tabulate(self, candidates: list[dict[str, Any]], validation: CrossValidation) -> list[Any]:
        """Sets `cv_results_`, and returns the scores and times of every fit."""
        score_keys = ["test_scores", "train_scores"] if self.return_train_score else ["test_scores"]
        unreached = dict.fromkeys([*score_keys, "fit_time", "score_time"], math.nan)
        folds = [str(fold) for fold in range(validation.folds)]
        fits = [dict(each["folds"].get(fold, unreached)) for each in candidates for fold in folds]
        # A fit that failed or never ran has one number, where the others have one per scorer.
        names = next((f["test_scores"] for f in fits if isinstance(f["test_scores"], dict)), ())
        for fit, key in product(fits, score_keys):
            if names and isinstance(fit[key], float):
                fit[key] = dict.fromkeys(names, fit[key])
        more = {key: [each[key] for each in candidates] for key in ("state", "trial")}
        with ignoring_warnings():  # It warns of the folds that pruned trials never reached.
            self.cv_results_ = sklearn_private.format_results(
                self, [each["params"] for each in candidates], validation.folds, fits, more
            )
        return fits

    def _choose_best(self, metric: str) -> None:
        results = self.cv_results_
        self.best_index_ = sklearn_private.select_best_index(self.refit, metric, results)
        if not callable(self.refit):
            if needs_of(self.strategy).repeated_folds:  # Its winner is chosen on more than these.
                self.best_index_ = list(results["trial"]).index(self.result_.best_trial)
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]

    def _refit(self, X: Any, y: Any, fit_params: Mapping[str, Any]) -> None:
        began = time.time()
        params = clone(self.best_params_, safe=False)
        self.best_estimator_ = clone(self.estimator).set_params(**params)
        self.best_estimator_.fit(*([X] if y is None else [X, y]), **fit_params)
        self.refit_time_ = time.time() - began
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_
