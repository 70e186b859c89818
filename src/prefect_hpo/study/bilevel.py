"""A problem whose hyperparameters have gradients, and the settings of the methods for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, PositiveInt

from prefect_hpo.study.settings import Settings

Loss = Callable[[Any, Any, Any], Any]
Method = Literal["cg", "exact", "neumann", "forward", "reverse"]
Optimizer = Literal["adam", "rmsprop", "adagrad", "sgd", "lbfgs"]
UNROLLED = ("forward", "reverse")
# The measure that a preset's gradient belongs to, since a metric such as ROC AUC has none.
INNER_LOSS = "inner_loss"


@dataclass(frozen=True, eq=False, repr=False)
class Bilevel:
    """Losses for `minimize` to descend. Each is a JAX function of `(weights, hyper, data)`.

    `weights` and `hyper` are the starting values: arrays, or dicts and lists of them. Training
    minimises `training_loss` over the weights, and the search minimises `validation_loss` of the
    trained weights over `hyper`, within `bounds`. `check_loss`, on other rows, stops a descent
    that overfits and ranks the trials. `train` replaces the built-in training: it takes the same
    arguments as a loss, and returns the trained weights.
    """

    training_loss: Loss
    validation_loss: Loss
    weights: Any
    hyper: Any
    data: Any = None
    check_loss: Loss | None = None
    train: Callable[[Any, Any, Any], Any] | None = None
    bounds: tuple[float, float] = (float("-inf"), float("inf"))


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
