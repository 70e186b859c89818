"""What each gradient strategy searches, and for how long, unless the study says otherwise."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from prefect_hpo.study.bilevel import UNROLLED, DescentSettings
from prefect_hpo.study.dimensions import Range
from prefect_hpo.study.errors import InputError, unknown
from prefect_hpo.study.problem import Resource
from prefect_hpo.study.schema import Budget
from prefect_hpo.study.space import Space
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.training.resources import bounded_resource

Spans = dict[str, tuple[float, float, float]]


@dataclass(frozen=True)
class Recipe:
    """`spans` gives each searched setting's lowest, first and highest value, on a log scale."""

    spans: Spans
    trials: int
    block: int = 1
    steps: int = 1
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def first(self) -> dict[str, float]:
        return {name: first for name, (_, first, _) in self.spans.items()}

    def space(self, given: Mapping[str, Any] | None) -> Space:
        spec = {n: {"low": a, "high": b, "log": True} for n, (a, _, b) in self.spans.items()}
        for name in given or {}:
            if name not in spec:
                raise unknown("parameter of this gradient strategy:", name, spec)
        space = parse_space({**spec, **(given or {})}, self.first)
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
        return bounded_resource("iterations", self.block, self.steps, budget)

    def settled(self, options: Mapping[str, Any], unused: Collection[str]) -> DescentSettings:
        """The strategy's options over this recipe's. One that would have no effect is refused."""
        given = {k: v for k, v in options.items() if k in DescentSettings.model_fields}
        settings = DescentSettings.parse(self.settings | given, "The strategy")
        if settings.method in UNROLLED:
            unused = [*unused, "solver_steps", "tolerance", "damping"]
        if idle := sorted(given.keys() & set(unused)):
            raise InputError(f"{idle[0]} has no effect with this model and method. Remove it.")
        return settings.model_copy(update={"damping": 0.0} if "damping" in unused else {})


_DESCENT: Spans = {"step_size": (0.03, 0.3, 1.0), "shrinkage": (0.01, 0.5, 10.0)}
_KERNEL = {"rows": 2000, "splits": 3, "solver_steps": 50, "tolerance": 1e-3}
_UNROLLED_NETWORK = {
    "method": "reverse",
    "training_steps": 500,
    "rows": 5000,
    "solver_steps": 20,
    "damping": 0.01,
}
_NETWORK = {"training_steps": 2000, "rows": 10**9}
_ONE_RUN: Spans = {"step_size": (0.003, 0.03, 0.1)}

# By strategy and preset. A strategy's first preset is the one for a study that names no model.
RECIPES: dict[str, dict[str, Recipe]] = {
    "hypergradient": {
        "linear": Recipe(_DESCENT, 3, 5, 40),
        "svm": Recipe(_DESCENT, 1, 5, 20, _KERNEL),
        "mlp": Recipe(_DESCENT, 1, 4, 12, _UNROLLED_NETWORK),
    },
    "gradient_gp": {
        "linear": Recipe({"penalty": (1e-3, 1.0, 1e5)}, 10),
        "svm": Recipe(
            {"penalty": (1e-3, 0.1, 100.0), "length_scale": (0.3, 3.0, 100.0)}, 15, settings=_KERNEL
        ),
        "mlp": Recipe(
            {"weight_decay": (1e-3, 1.0, 100.0), "learning_rate": (1e-3, 0.01, 0.05)},
            15,
            settings=_UNROLLED_NETWORK,
        ),
    },
    "self_tuning": {"mlp": Recipe(_ONE_RUN, 1, 250, 500, _NETWORK)},
    "darts": {"mlp": Recipe(_ONE_RUN, 1, 300, 300, _NETWORK | {"layers": (64, 64, 64)})},
}
OWN_LOSSES = Recipe({"step_size": _DESCENT["step_size"]}, 1, 10, 100)
CHECKED_LOSSES = Recipe(_DESCENT, 1, 5, 100)


def require_jax(strategy: str) -> None:
    if not (find_spec("jax") and find_spec("optax")):
        raise InputError(f"{strategy} needs JAX here: install prefect-hpo[gradient].")
