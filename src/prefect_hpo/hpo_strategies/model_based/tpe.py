"""Optuna's TPE sampler, run on this package's history."""

import logging
import math
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, create_trial
from pydantic import Field

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Choice, Dimension, Params, Range, Value, params_key
from prefect_hpo.hpo_strategies.model_based.pooling import pooled_evidence
from prefect_hpo.hpo_strategies.sampler import History, Sampler
from prefect_hpo.study.settings import Settings

MOST_EVIDENCE = 500
# Only the best tenth counts as good, and more precedents would crowd today's trials out of it.
MOST_PRECEDENTS = 40

# Optuna announces each study that it creates, which here is one a suggestion.
logging.getLogger("optuna.storages._in_memory").setLevel(logging.WARNING)


class _GivenTrials(optuna.storages.InMemoryStorage):
    """Shows Optuna a list of trials, without the deep copies that adding them would cost."""

    given: Sequence[FrozenTrial] = ()

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Any = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self.given if states is None or trial.state in states]


class Tpe(Sampler):
    """The tree-structured Parzen estimator (Bergstra and others, 2011).

    It is seeded afresh for each suggestion, so that Optuna keeps no state that a replay lacks.
    """

    class Options(Settings):
        startup: int = Field(10, ge=1, description="Random trials before the first model")
        candidates: int = Field(24, ge=1, description="Draws compared for each suggestion")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._distributions = {n: _distribution(self.space.dimensions[n]) for n in self.space.free}
        self._trials: dict[str, FrozenTrial] = {}
        self._storage = _GivenTrials()

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        evidence = pooled_evidence(history, rng, MOST_PRECEDENTS).thinned(MOST_EVIDENCE)
        if len(evidence) < self.options.startup:
            return self.space.sample(rng)
        # Running trials count as the worst so far, which keeps parallel workers apart.
        pending = history.pending
        losses = [*evidence.losses, *[evidence.losses.max()] * len(pending)]
        scored = enumerate(zip(evidence.params + pending, losses, strict=True))
        self._storage.given = [self._trial(n, params, loss) for n, (params, loss) in scored]
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=0,
            n_ei_candidates=self.options.candidates,
            seed=int(rng.integers(2**31)),
            constant_liar=False,
        )
        study_id = self._storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], "tpe")
        try:
            trial = optuna.Study("tpe", self._storage, sampler).ask()
            return self.space.build(partial(self._value, trial))
        finally:
            self._storage.delete_study(study_id)

    def _trial(self, number: int, params: Params, loss: float) -> FrozenTrial:
        if (key := params_key(params)) not in self._trials:
            values = {
                name: _encode(self.space.dimensions[name], params[name])
                for name in self.space.free
                if name in params
            }
            distributions = {name: self._distributions[name] for name in values}
            self._trials[key] = create_trial(params=values, distributions=distributions, value=0)
        trial = copy(self._trials[key])
        trial.number, trial.value = number, float(loss)
        return trial

    def _value(self, trial: optuna.Trial, name: str, dimension: Dimension) -> Value:
        if dimension.size == 1:
            return dimension.from_unit(0.5)
        if isinstance(dimension, Choice):
            return dimension.values[trial.suggest_categorical(name, range(dimension.size))]
        whole = self._distributions[name]
        if not isinstance(whole, IntDistribution):
            return dimension.from_unit(trial.suggest_float(name, 0, 1))
        origin, step = _ruler(dimension)
        count = trial.suggest_int(name, whole.low, whole.high, log=whole.log)
        return dimension.snap(origin + step * count)


def _distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(dimension.size))
    if not _is_counted(dimension):
        return FloatDistribution(0, 1)
    first = int(dimension.low) if dimension.log else 0
    return IntDistribution(first, first + int(dimension.size) - 1, dimension.log)


def _is_counted(dimension: Range) -> bool:
    """Whether Optuna sees whole steps. A short range would otherwise get stuck.

    Optuna's own discrete ranges take no prior, so one that has a prior stays continuous.
    """
    return dimension.size < math.inf and dimension.prior is None


def _ruler(dimension: Range) -> tuple[float, float]:
    """The origin and the step in which Optuna counts a discrete range."""
    return (0 if dimension.log else dimension.low), dimension.step or 1


def _encode(dimension: Dimension, value: Any) -> float:
    if isinstance(dimension, Choice):
        return dimension.index(value)
    if _is_counted(dimension):
        origin, step = _ruler(dimension)
        return round(float(value - origin) / step)
    return min(max(dimension.to_unit(value), 0.0), 1.0)
