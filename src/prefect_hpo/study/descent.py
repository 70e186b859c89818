"""The settings of the gradient strategies, and their defaults for each differentiable model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, PositiveInt

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.space import Range, Space
from prefect_hpo.study.schema import Budget
from prefect_hpo.study.settings import Settings
from prefect_hpo.study.space_spec import parse_space

Spans = dict[str, tuple[float, float, float]]
Method = Literal["cg", "exact", "neumann", "forward", "reverse"]
Optimizer = Literal["adam", "rmsprop", "adagrad", "sgd", "lbfgs"]
UNROLLED = ("forward", "reverse")
# The measure that a preset's gradient belongs to, since a metric such as ROC AUC has none.
INNER_LOSS = "inner_loss"


class DescentSettings(Settings):
    """The options of all gradient strategies. Each takes some, and the plan fills in the rest."""

    method: Method = "cg"
    optimizer: Optimizer = "adam"
    response: Literal["hypernetwork", "stn", "delta_stn"] = "delta_stn"
    training_steps: PositiveInt = 200
    solver_steps: PositiveInt = 100
    tolerance: float = Field(1e-4, gt=0, lt=1)
    damping: float = Field(0.0, ge=0)
    splits: int = Field(5, ge=2)
    rows: int = Field(10_000, ge=50)
    patience: PositiveInt = 2
    layers: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)


@dataclass(frozen=True)
class GradientPreset:
    """What a gradient strategy searches for one model, and for how long, by default.

    `spans` gives each searched setting's lowest, first and highest value, on a log scale. A job
    takes `block` steps of the descent, up to `steps`. `learner` names what is differentiated,
    where that is not the model's own preset.
    """

    spans: Spans
    trials: int
    block: int = 1
    steps: int = 1
    settings: dict[str, Any] = field(default_factory=dict)
    learner: str | None = None

    @property
    def first(self) -> dict[str, float]:
        return {name: first for name, (_, first, _) in self.spans.items()}

    def space(self, given: Mapping[str, Any] | None) -> Space:
        spec = {n: {"low": a, "high": b, "log": True} for n, (a, _, b) in self.spans.items()}
        for name in given or {}:
            if name not in spec:
                raise unknown("parameter of this gradient strategy:", name, spec)
        space = parse_space(
            {**spec, **(given or {})},
            lambda name, _, as_written: as_written and not isinstance(self.first.get(name), float),
        )
        for name, each in space.dimensions.items():
            values = [each.low] if isinstance(each, Range) else each.options
            if space.conditions[name] or not all(
                isinstance(value, int | float) and (value > 0 or (value, name) == (0, "shrinkage"))
                for value in values
            ):
                raise InputError(f"{name} must be a number above 0, with no `when`. Change it.")
        return space

    def resource(self, budget: Budget) -> Resource:
        if budget.resource not in (None, "iterations"):
            raise InputError("A descent's budget counts its steps. Remove `resource`.")
        return budget.within("iterations", self.block, self.steps)

    def settled(self, options: Mapping[str, Any], unused: Collection[str]) -> DescentSettings:
        """The strategy's options over this preset's. One that would have no effect is refused."""
        given = {k: v for k, v in options.items() if k in DescentSettings.model_fields}
        settings = DescentSettings.parse(self.settings | given, "The strategy")
        if settings.method in UNROLLED:
            unused = [*unused, "solver_steps", "tolerance", "damping"]
        if idle := sorted(given.keys() & set(unused)):
            raise InputError(f"{idle[0]} has no effect with this model and method. Remove it.")
        return settings.model_copy(update={"damping": 0.0} if "damping" in unused else {})


DESCENT: Spans = {"step_size": (0.03, 0.3, 1.0), "shrinkage": (0.01, 0.5, 10.0)}
KERNEL = {"rows": 2000, "splits": 3, "solver_steps": 50, "tolerance": 1e-3}
UNROLLED_MLP = {
    "method": "reverse",
    "training_steps": 500,
    "rows": 5000,
    "solver_steps": 20,
    "damping": 0.01,
}
# For a `Bilevel`, without and with a `check_loss`.
OWN_LOSSES = GradientPreset({"step_size": DESCENT["step_size"]}, 1, 10, 100)
CHECKED_LOSSES = GradientPreset(DESCENT, 1, 5, 100)
