"""Methods that learn a network's hyperparameters in one training run: self-tuning and DARTS.

Both alternate a few steps of the weights on training rows with one step of the hyperparameters on
validation rows. The network is then trained afresh, on all rows, with what was learned.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from prefect_hpo.study.descent import DescentSettings
from prefect_hpo.training.gradient import networks
from prefect_hpo.training.gradient.networks import ADAM, Network, adam_step, batch_loss, row_losses
from prefect_hpo.training.gradient.numpy_network import ACTIVATIONS, LAYERS, forward
from prefect_hpo.training.gradient.runtime import jax, jnp
from prefect_hpo.training.gradient.sample import Sample, Values

WEIGHT_STEPS = 4
WARM_UP_STEPS = 20
RATE = 0.005
PERTURBATION = 0.5
# A response learns more slowly than the weights, or the noise of its steps would drown its slope.
GAIN = 0.3
MOST_DROPOUT = 0.5
DECAYS = (1e-3, 100.0)


class Relaxation(ABC):
    """Makes the validation loss a smooth function of `hyper`, an array with a row for each kind."""

    @abstractmethod
    def first(self, weights: Any, seed: int) -> tuple[Any, Any]:
        """What training learns, and `hyper`, at the start."""

    @abstractmethod
    def training_loss(self, model: Any, hyper: Any, data: Values, batch: Any, nudge: Any) -> Any:
        """The loss on one batch. `nudge` is normal noise of the shape of `hyper`."""

    @abstractmethod
    def outputs(self, model: Any, hyper: Any, x: Any) -> Any: ...

    @abstractmethod
    def design(self, hyper: Any) -> Values:
        """The network to train in the end."""

    @abstractmethod
    def learned(self, hyper: Any) -> dict[str, list[Any]]:
        """Each kind's values, layer by layer."""


@dataclass(frozen=True)
class SelfTuning(Relaxation):
    """A network whose weights are a base plus a learned response to dropout and weight decay.

    A `hypernetwork` has a whole set of weights for each hyperparameter. An `stn` has one, whose
    units are scaled linearly by the hyperparameters. A `delta_stn` is an `stn` that is centred on
    the present values, and trains its response on the linearised network.
    """

    response: str

    def first(self, weights: Any, seed: int) -> tuple[Any, Any]:
        hyper, rng = np.zeros((2, len(weights)), "f4"), np.random.default_rng(seed)
        if self.response == "hypernetwork":
            response = jax.tree.map(lambda w: np.zeros((hyper.size, *w.shape)), weights)
        else:
            gains = [rng.normal(0, GAIN, (hyper.size, len(bias))) for _, bias in weights]
            response = [jax.tree.map(np.zeros_like, weights), gains]
        return (weights, networks.single(response)), hyper

    def _shift(self, response: Any, offset: Any) -> Any:
        if self.response == "hypernetwork":
            gains = GAIN * offset.ravel()
            return jax.tree.map(lambda each: jnp.tensordot(gains, each, 1), response)
        scales = (offset.ravel() @ gain for gain in response[1])
        return [(w * scale, b * scale) for (w, b), scale in zip(response[0], scales, strict=True)]

    def _weights(self, model: Any, offset: Any) -> Any:
        return jax.tree.map(jnp.add, model[0], self._shift(model[1], offset))

    def training_loss(self, model: Any, hyper: Any, data: Values, batch: Any, nudge: Any) -> Any:
        nudge = PERTURBATION * nudge
        nudged = self.design(hyper + nudge)
        if self.response != "delta_stn":
            return batch_loss(self._weights(model, hyper + nudge), nudged, data, batch)
        base = jax.lax.stop_gradient(model[0])
        network = partial(networks.batch_outputs, design=nudged, data=data, batch=batch)
        outputs, change = jax.jvp(network, (base,), (self._shift(model[1], nudge),))
        decay = networks.decay_of(self._weights((base, model[1]), nudge), nudged, data["rows"])
        of_response = row_losses(outputs + change, data["y"][batch[0]]).mean() + decay
        return batch_loss(model[0], self.design(hyper), data, batch) + of_response

    def outputs(self, model: Any, hyper: Any, x: Any) -> Any:
        centre = jax.lax.stop_gradient(hyper) if self.response == "delta_stn" else 0
        return forward(jnp, self._weights(model, hyper - centre), self.design(hyper), x)

    def design(self, hyper: Any) -> Values:
        low, high = DECAYS
        return {
            "dropout": MOST_DROPOUT * jax.nn.sigmoid(hyper[0] - 1.5),
            "weight_decay": low * (high / low) ** jax.nn.sigmoid(hyper[1]),
            "activation": {"relu": np.ones(hyper.shape[1], "f4")},
        }

    def learned(self, hyper: Any) -> dict[str, list[Any]]:
        design = self.design(hyper)
        return {name: design[name].tolist() for name in ("dropout", "weight_decay")}


@dataclass(frozen=True)
class Darts(Relaxation):
    """A network whose layers are softmax mixtures of kinds and activations that share weights."""

    def first(self, weights: Any, seed: int) -> tuple[Any, Any]:
        hyper = np.zeros((len(LAYERS) + len(ACTIVATIONS), len(weights) - 1), "f4")
        for depth, (matrix, _) in enumerate(weights[:-1]):
            if not depth or matrix.shape[0] != matrix.shape[1]:
                # These kinds pass their input on, so it must be as wide as their output.
                hyper[[LAYERS.index("residual"), LAYERS.index("skip")], depth] = -1e9
        return weights, hyper

    def _mixture(self, hyper: Any, shares: Any) -> Values:
        return {
            "layer": dict(zip(LAYERS, shares(hyper[: len(LAYERS)]), strict=True)),
            "activation": dict(zip(ACTIVATIONS, shares(hyper[len(LAYERS) :]), strict=True)),
            "weight_decay": np.float32(1.0),
        }

    def training_loss(self, model: Any, hyper: Any, data: Values, batch: Any, nudge: Any) -> Any:
        return batch_loss(model, self._mixture(hyper, partial(jax.nn.softmax, axis=0)), data, batch)

    def outputs(self, model: Any, hyper: Any, x: Any) -> Any:
        return forward(jnp, model, self._mixture(hyper, partial(jax.nn.softmax, axis=0)), x)

    def design(self, hyper: Any) -> Values:
        return self._mixture(hyper, lambda logits: np.eye(len(logits))[:, logits.argmax(axis=0)])

    def learned(self, hyper: Any) -> dict[str, list[Any]]:
        kinds, activations = hyper[: len(LAYERS)], hyper[len(LAYERS) :]
        return {
            "layer": [LAYERS[each] for each in kinds.argmax(axis=0)],
            "activation": [list(ACTIVATIONS)[each] for each in activations.argmax(axis=0)],
        }


@partial(jax.jit, static_argnums=0)
def _alternate(method: Relaxation, state: Any, data: Values, draws: Any) -> Any:
    def step(state: Any, drawn: Any) -> tuple[Any, None]:
        (learning, (hyper, memory)), (batches, nudges, scored, rate) = state, drawn

        def train(learning: Any, given: Any) -> tuple[Any, None]:
            gradient = jax.grad(method.training_loss)(learning[0], hyper, data, *given)
            return adam_step(learning[0], learning[1], gradient, RATE), None

        def validation_loss(hyper: Any) -> Any:
            outputs = method.outputs(learning[0], hyper, data["x"][scored])
            return row_losses(outputs, data["y"][scored]).mean()

        learning, _ = jax.lax.scan(train, learning, (batches, nudges))
        return (learning, adam_step(hyper, memory, jax.grad(validation_loss)(hyper), rate)), None

    return jax.lax.scan(step, state, draws)[0]


class OneRun:
    """A `Learner` on the last inner split. A state is the steps taken, the model and `hyper`."""

    def __init__(self, method: Relaxation, sample: Sample, settings: DescentSettings) -> None:
        self.method, self.sample, self.network = method, sample, Network(sample, settings)

    def start(self, params: Values) -> Any:
        model, hyper = self.method.first(self.network.weights, self.sample.seed)
        return 0, *((each, jax.device_get(jax.jit(ADAM.init)(each))) for each in (model, hyper))

    def advance(self, state: Any, params: Values, steps: int) -> Any:
        (taken, learning, tuning), (train, scored) = state, self.sample.splits[-1]
        rng = np.random.default_rng([self.sample.seed, taken])
        draws = (
            self.network.batches(train, (steps, WEIGHT_STEPS), 1, taken),
            rng.standard_normal((steps, WEIGHT_STEPS, *tuning[0].shape), "f4"),
            self.network.batches(scored, (steps,), 2, taken)[:, 0],
            (params["step_size"] * (taken + np.arange(steps) >= WARM_UP_STEPS)).astype("f4"),
        )
        moved = _alternate(self.method, (learning, tuning), self.network.data(train), draws)
        return taken + steps, *jax.device_get(moved)

    def estimator(self, state: Any) -> Any:
        return self.network.estimator(self.method.design(state[2][0]))

    def learned(self, state: Any) -> Values:
        names, kinds = self.network.layer_names, self.method.learned(state[2][0])
        return {kind: dict(zip(names, each, strict=False)) for kind, each in kinds.items()}


LEARNERS = {
    "self_tuning": lambda sample, settings: OneRun(SelfTuning(settings.response), sample, settings),
    "darts": lambda sample, settings: OneRun(Darts(), sample, settings),
}
