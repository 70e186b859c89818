"""A user's own problem whose hyperparameters have gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Loss = Callable[[Any, Any, Any], Any]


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
