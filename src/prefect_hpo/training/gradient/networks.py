"""Trains a network with given hyperparameters, by steps that can be differentiated.

Batches and dropout noise are drawn by NumPy, since JAX's generators are slow to compile.
"""

from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from prefect_hpo.data.splits import Rows
from prefect_hpo.study.descent import DescentSettings
from prefect_hpo.training.gradient import numpy_network
from prefect_hpo.training.gradient.numpy_network import NetworkClassifier, NetworkRegressor, forward
from prefect_hpo.training.gradient.runtime import jax, jnp, optax
from prefect_hpo.training.gradient.sample import Sample, Values, padded

BATCH = 128
NOISE_ROWS = 4096
LEARNING_RATE = 0.01
# Without `eps_root`, Adam's square root has no derivative at a gradient of zero.
ADAM = optax.scale_by_adam(eps_root=1e-10)

cloudpickle.register_pickle_by_value(numpy_network)


def row_losses(outputs: Any, y: Any) -> Any:
    """Half the squared error for numbers, and the log loss for class positions."""
    if jnp.issubdtype(y.dtype, jnp.floating):
        return (outputs[:, 0] - y) ** 2 / 2
    if outputs.shape[1] == 1:
        return jax.nn.softplus(outputs[:, 0]) - y * outputs[:, 0]
    chosen = (outputs * (y[:, None] == np.arange(outputs.shape[1]))).sum(axis=1)
    return jax.nn.logsumexp(outputs, axis=1) - chosen


def decay_of(weights: Any, design: Values, rows: Any) -> Any:
    """The weight penalty per row, so that a value means the same on a fold and on all rows."""
    squares = jnp.stack([(matrix**2).sum() for matrix, _ in weights])
    return (design["weight_decay"] * squares).sum() / (2 * rows)


def batch_outputs(weights: Any, design: Values, data: Values, batch: Any) -> Any:
    rows, draws = batch
    noise = [each[draws] for each in data["noise"]] if "dropout" in design else None
    return forward(jnp, weights, design, data["x"][rows], noise)


def batch_loss(weights: Any, design: Values, data: Values, batch: Any) -> Any:
    errors = row_losses(batch_outputs(weights, design, data, batch), data["y"][batch[0]])
    return errors.mean() + decay_of(weights, design, data["rows"])


def adam_step(values: Any, memory: Any, gradient: Any, rate: Any) -> tuple[Any, Any]:
    direction, memory = ADAM.update(gradient, memory)
    return jax.tree.map(lambda value, move: value - rate * move, values, direction), memory


@jax.jit
def train(weights: Any, design: Values, data: Values) -> Any:
    """Adam over `data["batches"]`, at a learning rate that falls to zero along a cosine."""

    def step(state: Any, given: Any) -> tuple[Any, None]:
        batch, share = given
        gradient = jax.grad(batch_loss)(state[0], design, data, batch)
        rate = share * design.get("learning_rate", LEARNING_RATE)
        return adam_step(state[0], state[1], gradient, rate), None

    shares = np.cos(np.linspace(0, np.pi / 2, len(data["batches"]), False, dtype="f4")) ** 2
    first = weights, ADAM.init(weights)
    return jax.lax.scan(jax.checkpoint(step), first, (data["batches"], shares))[0][0]


def single(values: Any) -> Any:
    """The arrays in single precision, in which networks train twice as quickly."""
    return jax.tree.map(lambda each: each.astype("f4"), values)


def first_weights(sizes: tuple[int, ...], seed: int) -> Any:
    rng = np.random.default_rng(seed)
    return single([(rng.normal(0, a**-0.5, (a, b)), np.zeros(b)) for a, b in pairwise(sizes)])


class Network:
    """One sample's network, of the settings' layers and training steps."""

    def __init__(self, sample: Sample, settings: DescentSettings) -> None:
        self.sample, self.steps = sample, settings.training_steps
        self.sizes = (sample.x.shape[1], *settings.layers, sample.outputs)
        self.weights = first_weights(self.sizes, sample.seed)
        self.layer_names = [f"layer {n + 1}" for n in range(len(settings.layers))] + ["output"]

    def batches(self, rows: Rows, shape: tuple[int, ...], *stream: int) -> Any:
        """Batches, each a row of positions drawn by weight, above a row of noise positions."""
        rng, weights = np.random.default_rng([self.sample.seed, *stream]), self.sample.weights[rows]
        drawn = rng.choice(rows, (*shape, BATCH), p=weights / weights.sum())
        return np.stack([drawn, rng.integers(NOISE_ROWS, size=drawn.shape)], axis=-2).astype("i4")

    def data(self, rows: Rows) -> Values:
        sample, rng = self.sample, np.random.default_rng(self.sample.seed)
        return {
            "x": padded(sample.x, sample.capacity).astype("f4"),
            "y": padded(sample.y, sample.capacity).astype("i4" if sample.classes else "f4"),
            "rows": np.float32(len(rows)),
            "noise": [rng.random((NOISE_ROWS, size), "f4") for size in self.sizes[:-1]],
        }

    def estimator(self, design: Values) -> NetworkRegressor:
        rows = np.arange(len(self.sample.y))
        design = single(jax.device_get(design))
        data = self.data(rows) | {"batches": self.batches(rows, (self.steps,))}
        weights = jax.tree.map(np.array, train(self.weights, design, data))
        return (NetworkClassifier if self.sample.classes else NetworkRegressor)(weights, design)
