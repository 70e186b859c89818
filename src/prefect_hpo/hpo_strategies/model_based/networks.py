"""A committee of small neural networks, trained side by side in one array."""

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.surrogate import (
    FOLDS,
    Observations,
    out_of_fold,
    training_rows,
)

HIDDEN = 24
BATCH = 64
RATE = 0.08
RIDGE = 0.01
INPUT_SCALE = 3.0


class NetworkCommittee:
    """Each network has one tanh layer. Adam trains both layers; the output is then solved for."""

    def __init__(self, seen: Observations, rng: np.random.Generator, steps: int = 60) -> None:
        features, targets, weights = seen.features, seen.targets, seen.weights
        inputs = _inputs(features)
        self._seen = seen
        self._trained = training_rows(FOLDS, len(targets), rng)
        weights = self._trained * weights / weights.mean()
        self._first = _train(inputs, targets, weights, steps, rng)
        hidden = self._hidden(features)
        weighted = hidden.mT * weights[:, None]
        gram = weighted @ hidden + RIDGE * len(targets) ** 0.5 * np.eye(HIDDEN)
        self._second = np.linalg.solve(gram, weighted @ targets[:, None])

    def _hidden(self, features: Floats) -> Floats:
        return np.asarray(np.tanh(_inputs(features) @ self._first))

    def _each(self, features: Floats) -> Floats:
        return np.asarray(self._hidden(features) @ self._second)[..., 0]

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        return self._seen.committee_prediction(features, self._each(features))

    def held_out(self) -> Floats:
        return out_of_fold(self._each(self._seen.features), self._trained)

    def input_gradient(self, features: Floats) -> Floats:
        """The derivative of the mean prediction by each feature, at each row."""
        through = (1 - self._hidden(features) ** 2) * self._second.mT
        return np.asarray(INPUT_SCALE * (through @ self._first.mT).mean(axis=0)[:, :-1])


def _inputs(features: Floats) -> Floats:
    return np.column_stack([INPUT_SCALE * (features - 0.5), np.ones(len(features))])


def _train(
    inputs: Floats, targets: Floats, weights: Floats, steps: int, rng: np.random.Generator
) -> Floats:
    """The first layers, by Adam on the weighted squared error. Single precision halves the cost."""
    x, y, w = (each.astype(np.float32) for each in (inputs, targets, weights))
    width = inputs.shape[1]
    layers = (rng.standard_normal((FOLDS, width + 1, HIDDEN)) / width**0.5).astype(np.float32)
    first, second = layers[:, :-1], layers[:, -1:]
    first[:, -1] *= width**0.5
    second *= 0.1
    gradient, momentum, energy = np.zeros((3, *layers.shape), np.float32)
    for step in range(1, steps + 1):
        rows = rng.integers(len(inputs), size=BATCH) if len(inputs) > BATCH else slice(None)
        batch = x[rows]
        hidden = np.tanh(batch @ first)
        errors = (hidden @ second.mT - y[rows, None]) * w[:, rows, None]
        gradient[:, :-1] = (batch.T @ ((1 - hidden * hidden) * errors)) * second
        gradient[:, -1:] = errors.mT @ hidden
        momentum += 0.2 * (gradient - momentum)
        energy += 0.05 * (gradient * gradient - energy)
        rate = RATE * min(1, 2 - 2 * step / steps) * (1 - 0.95**step) ** 0.5 / (1 - 0.8**step)
        layers -= rate * momentum / (np.sqrt(energy) + 1e-6)
    return np.asarray(first, np.float64)
