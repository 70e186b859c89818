"""Jobs that call a user's function."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.jobs import Job, Result, Work
from prefect_hpo.core.space import Params, Space

OPTIONAL_ARGUMENTS = ("budget", "checkpoint", "fold")


def arguments_taken(objective: Callable[..., Any]) -> set[str]:
    """Which of the optional arguments the function names after its first."""
    return set(list(inspect.signature(objective).parameters)[1:]) & set(OPTIONAL_ARGUMENTS)


class FunctionWork(Work):
    """Calls the objective once for each of a job's folds, and averages its values."""

    def __init__(self, objective: Callable[..., Any], space: Space) -> None:
        self.objective = objective
        self.space = space
        self._taken = arguments_taken(objective)

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        state = {} if checkpoint is None else checkpoint
        answers, slopes = [], {}
        for fold in job.folds or (0,):
            offered = {"budget": job.budget, "checkpoint": state, "fold": fold}
            arguments = {name: offered[name] for name in self._taken}
            answer = self.objective(self.space.resolve(job.params), **arguments)
            if isinstance(answer, Mapping) and isinstance(answer.get("gradient"), Mapping):
                answer = dict(answer)
                slopes = self._slopes(answer.pop("gradient"))
            answers.append(_numbers(answer))
        losses = tuple(answer.pop("value") for answer in answers)
        result = Result(sum(losses) / len(losses), losses, measures=answers[-1], gradient=slopes)
        return result, state if "checkpoint" in self._taken else None

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        return self.space.resolve(params)

    def _slopes(self, gradient: Mapping[str, Any]) -> dict[str, float]:
        for name in gradient.keys() - self.space.dimensions.keys():
            raise unknown("parameter in the gradient:", name, self.space.dimensions)
        return {name: float(slope) for name, slope in gradient.items()}


def _numbers(answer: Any) -> dict[str, float]:
    named = answer if isinstance(answer, Mapping) else {"value": answer}
    if "value" not in named or not all(
        isinstance(each, Real) or hasattr(each, "item") for each in named.values()
    ):
        raise TypeError(
            "The objective must return a number, or a dict of numbers with the key 'value', "
            f"not {answer!r:.100}."
        )
    return {str(k): float(v.item() if hasattr(v, "item") else v) for k, v in named.items()}


class SlopedFunctionWork(FunctionWork):
    """Calls an objective that must return its gradient too."""

    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        result, state = super().run(job, checkpoint)
        if not result.gradient:
            raise InputError(
                "gradient_gp needs an objective that returns "
                '{"value": ..., "gradient": {name: slope}}. Return that, or use gp.'
            )
        return result, state
