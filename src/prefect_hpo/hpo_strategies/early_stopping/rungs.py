"""The budgets at which halving schedulers compare trials, and the options that they share."""

from typing import Any

from pydantic import Field

from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.study.settings import Settings


class RungOptions(Settings):
    eta: int = Field(3, ge=2, description="One trial in this many goes on to the next rung")


class HalvingOptions(RungOptions):
    sampler: str | dict[str, Any] = Field("random", description="What suggests new trials")


def opens_at_full_budget(problem: Problem) -> bool:
    """Whether the first trial skips the rungs, so that a timeout finds a finished model."""
    return problem.trials is None


def rung_budgets(resource: Resource, eta: int) -> list[int]:
    """Budgets that grow by `eta` and end at the full one. Integers avoid a rounded logarithm."""
    halvings = 0
    while resource.low * eta ** (halvings + 1) <= resource.high:
        halvings += 1
    return [round(resource.high / eta**power) for power in range(halvings, -1, -1)]
