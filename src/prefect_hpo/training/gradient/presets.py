"""The differentiable forms of the `linear`, `svm` and `mlp` presets. Hyperparameters are logs."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from prefect_hpo.core.space import Floats
from prefect_hpo.study.descent import UNROLLED, DescentSettings
from prefect_hpo.study.schema import Bilevel
from prefect_hpo.training.gradient import networks
from prefect_hpo.training.gradient.descent import Descent, Hypergradient, Point
from prefect_hpo.training.gradient.networks import Network, row_losses
from prefect_hpo.training.gradient.numpy_network import forward
from prefect_hpo.training.gradient.runtime import jax, jnp
from prefect_hpo.training.gradient.sample import Sample, Values, padded

LOG_BOUNDS = (-12.0, 16.0)
LANDMARKS = 200
JITTER = 1e-8


def validation_loss(outputs: Any, data: Values) -> Any:
    """The mean negative log likelihood, which for numbers is half the log of the squared error."""
    mean = row_losses(outputs, data["y"]) @ data["scored"] / data["scored"].sum()
    return jnp.log(mean + 1e-12) / 2 if jnp.issubdtype(data["y"].dtype, jnp.floating) else mean


def _ridged(outputs: Any, size: int, sample_outputs: int, hyper: Values) -> Bilevel:
    """A linear head under a penalty of 1, as `Ridge` and `LogisticRegression` have by default.

    The hyperparameters scale its inputs instead, which keeps the Hessian well conditioned.
    """

    def training(weights: Any, hyper: Values, data: Values) -> Any:
        errors = row_losses(outputs(weights[0], hyper, data) + weights[1], data["y"])
        # Several classes' intercepts can shift together, so the Hessian needs a little more.
        squares = (weights[0] ** 2).sum() + JITTER * (weights[1] ** 2).sum()
        return errors @ data["trained"] + squares / 2

    def validation(weights: Any, hyper: Values, data: Values) -> Any:
        return validation_loss(outputs(weights[0], hyper, data) + weights[1], data)

    weights = np.zeros((size, sample_outputs)), np.zeros(sample_outputs)
    return Bilevel(training, validation, weights, hyper, bounds=LOG_BOUNDS)


class SmoothPreset(ABC):
    """A `Learner` that finds the best shared values first, and descends from there."""

    def __init__(self, sample: Sample, settings: DescentSettings) -> None:
        self.sample, self.settings = sample, settings
        self.width = sample.x.shape[1]
        self.hypergradient = _compiled(type(self), self.width, sample.outputs, settings)
        self.splits = self._splits()

    @staticmethod
    @abstractmethod
    def problem(width: int, outputs: int, settings: DescentSettings) -> Bilevel: ...

    @abstractmethod
    def candidates(self) -> list[Values]:
        """Shared values to start from."""

    @abstractmethod
    def estimator(self, state: Point) -> Any: ...

    def _splits(self) -> list[Values]:
        """The data of each inner split: the same rows, under other weights."""
        sample = self.sample
        rows = np.unique(np.concatenate([part for split in sample.splits for part in split]))
        fill = partial(padded, rows=min(sample.capacity, self.settings.rows))
        shared = jax.device_put({"x": fill(sample.x[rows]), "y": fill(sample.y[rows])})
        masks = ([sample.weights[rows] * np.isin(rows, part) for part in s] for s in sample.splits)
        return [shared | {"trained": fill(a), "scored": fill(b)} for a, b in masks]

    def _descent(self, params: Values) -> Descent:
        # A normal prior on the logs, of variance 1 / shrinkage, against all validation rows.
        rows = sum(np.count_nonzero(split["scored"]) for split in self.splits)
        return Descent(self.hypergradient, self.splits, params.get("shrinkage", 0.0) / rows)

    def at_shared(self, values: Values, near: Point | None = None) -> Point:
        arrays = sorted(self.hypergradient.problem.hyper.items())
        logs = [np.full(np.size(array), np.log(values[name])) for name, array in arrays]
        return self._descent({}).at(np.concatenate(logs), near)

    def shared_gradient(self, values: Values, point: Point) -> dict[str, float]:
        by_logs = self._named(point.gradient)
        return {name: float(each.sum()) / values[name] for name, each in by_logs.items()}

    def start(self, params: Values) -> Point:
        points: list[Point] = []
        for values in self.candidates():
            points.append(self.at_shared(values, points[-1] if points else None))
        return min(points, key=lambda point: np.nan_to_num(point.value, nan=np.inf))

    def advance(self, state: Point, params: Values, steps: int) -> Point:
        return self._descent(params).advance(state, params["step_size"], steps)

    def _named(self, flat: Floats) -> Values:
        return dict(jax.device_get(self.hypergradient.hyper_of(jnp.asarray(flat))))

    def learned(self, state: Point) -> Values:
        names = self.sample.names
        return {
            name: dict(zip(names, each.tolist(), strict=True)) if each.ndim else float(each)
            for name, each in self._named(np.exp(state.hyper)).items()
        }

    def _pipeline(self, scales: Floats, penalty: float, *middle: Any) -> Pipeline:
        sample, classifies = self.sample, self.sample.classes
        head = LogisticRegression(C=1 / penalty, max_iter=1000) if classifies else Ridge(penalty)
        whole = make_pipeline(FunctionTransformer(partial(np.multiply, scales)), *middle, head)
        weighting = {f"{whole.steps[-1][0]}__sample_weight": sample.weights}
        return whole.fit(sample.x, sample.y, **weighting)


@cache
def _compiled(
    kind: type[SmoothPreset], width: int, outputs: int, settings: DescentSettings
) -> Hypergradient:
    return Hypergradient(kind.problem(width, outputs, settings), settings)


class Linear(SmoothPreset):
    """Ridge or logistic regression with a penalty for each feature."""

    @staticmethod
    def problem(width: int, outputs: int, settings: DescentSettings) -> Bilevel:
        def linear(weights: Any, hyper: Values, data: Values) -> Any:
            return data["x"] @ (jnp.exp(-hyper["penalty"] / 2)[:, None] * weights)

        return _ridged(linear, width, outputs, {"penalty": np.zeros(width)})

    def candidates(self) -> list[Values]:
        return [{"penalty": each} for each in np.geomspace(1e4, 1e-2, 10)]

    def estimator(self, state: Point) -> Pipeline:
        return self._pipeline(np.exp(-state.hyper / 2), 1.0)


class KernelMachine(SmoothPreset):
    """A linear head on a Gaussian kernel's Nyström features, with a length scale per input."""

    @staticmethod
    def problem(width: int, outputs: int, settings: DescentSettings) -> Bilevel:
        def expansion(weights: Any, hyper: Values, data: Values) -> Any:
            x, marks = (data[name] * jnp.exp(-hyper["length_scale"]) for name in ("x", "marks"))

            def kernel(rows: Any) -> Any:
                squares = (rows**2).sum(axis=1)[:, None] + (marks**2).sum(axis=1)
                return jnp.exp(jnp.minimum(rows @ marks.T - squares / 2, 1e-6))

            upper = jnp.linalg.cholesky(kernel(marks) + 1e-6 * np.eye(LANDMARKS)).T
            coefficients = jax.scipy.linalg.solve_triangular(upper, weights)
            return kernel(x) @ (coefficients * jnp.exp(-hyper["penalty"] / 2))

        hyper = {"penalty": np.zeros(()), "length_scale": np.zeros(width)}
        return _ridged(expansion, LANDMARKS, outputs, hyper)

    def _splits(self) -> list[Values]:
        rng, sample = np.random.default_rng(self.sample.seed), self.sample
        chosen = (np.resize(rng.permutation(train), LANDMARKS) for train, _ in sample.splits)
        pairs = zip(super()._splits(), chosen, strict=True)
        return [split | {"marks": sample.x[rows]} for split, rows in pairs]

    def candidates(self) -> list[Values]:
        pairs = product(self.width**0.5 * np.array([1.5, 0.5]), (1.0, 0.1, 0.01))
        return [{"length_scale": length, "penalty": penalty} for length, penalty in pairs]

    def estimator(self, state: Point) -> Pipeline:
        values, sample = self._named(np.exp(state.hyper)), self.sample
        count = min(LANDMARKS, len(sample.y))
        features = Nystroem(gamma=0.5, n_components=count, random_state=sample.seed)
        return self._pipeline(1 / values["length_scale"], float(values["penalty"]), features)


def _design(hyper: Values) -> Values:
    values = networks.single(jax.tree.map(jnp.exp, hyper))
    return {**values, "activation": {"tanh": np.ones(len(hyper["weight_decay"]), "f4")}}


class Mlp(SmoothPreset):
    """A tanh network with weight decay for each layer and, if unrolled, a learning rate."""

    def __init__(self, sample: Sample, settings: DescentSettings) -> None:
        self._network = Network(sample, settings)
        # So few hyperparameters do not overfit one split.
        splits = sample.splits[-1:]
        super().__init__(replace(sample, splits=splits, names=self._network.layer_names), settings)

    @staticmethod
    def problem(width: int, outputs: int, settings: DescentSettings) -> Bilevel:
        def training(weights: Any, hyper: Values, data: Values) -> Any:
            design = _design(hyper)
            errors = row_losses(forward(jnp, weights, design, data["x"]), data["y"])
            mean = errors @ data["trained"] / data["trained"].sum()
            return mean + networks.decay_of(weights, design, data["rows"])

        def validation(weights: Any, hyper: Values, data: Values) -> Any:
            return validation_loss(forward(jnp, weights, _design(hyper), data["x"]), data)

        def train(_: Any, hyper: Values, data: Values) -> Any:
            return networks.train(data["first"], _design(hyper), data)

        hyper = {"weight_decay": np.zeros(len(settings.layers) + 1)}
        if settings.method in UNROLLED:
            hyper["learning_rate"] = np.zeros(())
        weights = networks.first_weights((width, *settings.layers, outputs), 0)
        return Bilevel(training, validation, weights, hyper, train=train, bounds=LOG_BOUNDS)

    def _splits(self) -> list[Values]:
        (split,), (train, scored) = super()._splits(), self.sample.splits[0]
        network, data = self._network, {name: np.asarray(each) for name, each in split.items()}
        data = networks.single(data) | ({"y": data["y"]} if self.sample.classes else {})
        batches = network.batches(train, (network.steps,))
        batches[:, 0] = np.searchsorted(np.union1d(train, scored), batches[:, 0])
        more = {"batches": batches, "rows": np.float32(len(train)), "first": network.weights}
        return [data | more]

    def candidates(self) -> list[Values]:
        rate = networks.LEARNING_RATE
        return [{"weight_decay": decay, "learning_rate": rate} for decay in (10.0, 1.0, 0.1)]

    def estimator(self, state: Point) -> Any:
        return self._network.estimator(_design(self._named(state.hyper)))


PRESETS: dict[str, type[SmoothPreset]] = {"linear": Linear, "svm": KernelMachine, "mlp": Mlp}
