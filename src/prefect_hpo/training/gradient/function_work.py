"""Jobs that descend a user's own losses."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.space import params_key
from prefect_hpo.study.bilevel import Bilevel
from prefect_hpo.study.descent import DescentSettings
from prefect_hpo.training.function_work import FunctionWork
from prefect_hpo.training.gradient.progress import STEPS, Progress


class BilevelWork(Work):
    def __init__(self, problem: Bilevel, settings: DescentSettings, block: int) -> None:
        self.problem, self.settings, self.block = problem, settings, block
        self._finished: dict[str, Any] = {}

    @cached_property
    def _descent(self) -> Any:
        from prefect_hpo.training.gradient.descent import Descent
        from prefect_hpo.training.gradient.hypergradient import Hypergradient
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

    def _score(self, point: Any) -> Result:
        hypergradient, (data,) = self._descent.hypergradient, self._descent.splits
        loss = hypergradient.flat(self.problem.check_loss or self.problem.validation_loss)
        value = float(loss(point.warm[0][0], point.hyper, data))
        return Result(value, (value,))

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        params: dict[str, Any] = job.params
        start = np.asarray(self._descent.hypergradient.start)
        progress = checkpoint or Progress.begin(self._descent.at(start), self._score)

        def advance(point: Any, steps: int) -> Any:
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


class SlopedFunctionWork(FunctionWork):
    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        result, state = super().run(job, checkpoint)
        if not result.gradient:
            raise InputError(
                "gradient_gp needs an objective that returns "
                '{"value": ..., "gradient": {name: slope}}. Return that, or use gp.'
            )
        return result, state
