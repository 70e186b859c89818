"""Gradient descent on hyperparameters. A trial is one descent, and a job a block of its steps.

The space holds only the settings of the descent, such as its step size. What is descended lives
in the workers' checkpoints, so a journal stays small however many hyperparameters there are.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from pydantic import Field, create_model

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.hpo_strategies.catalog import make_sampler
from prefect_hpo.hpo_strategies.strategy import Strategy
from prefect_hpo.study.descent import (
    DESCENT,
    KERNEL,
    UNROLLED_NETWORK,
    DescentSettings,
    GradientPreset,
)
from prefect_hpo.study.settings import Settings

_ONE_RUN = {"step_size": (0.003, 0.03, 0.1)}
_NETWORK = {"training_steps": 2000, "rows": 10**9}
_DEEP_NETWORK = {**_NETWORK, "layers": (64, 64, 64)}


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
        "mlp": GradientPreset(DESCENT, 1, 4, 12, UNROLLED_NETWORK),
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
