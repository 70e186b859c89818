"""Committees of trees or networks, and the samplers whose surrogate is an ensemble."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.base import LEAST_STD, BayesianSampler, Observations
from prefect_hpo.hpo_strategies.model_based.gaussian_process import GaussianProcess, fit_process
from prefect_hpo.hpo_strategies.sampler import History

LEAST_WEIGHT = 0.05
FOLDS = 4
PENDING_REACH = (0.03, 0.5)
HIDDEN = 24
BATCH = 64
RATE = 0.08
RIDGE = 0.01
INPUT_SCALE = 3.0


class Committee(ABC):
    """Several models, each of which trains on all folds of the rows but one."""

    def __init__(self, seen: Observations, members: int, rng: np.random.Generator) -> None:
        self._seen = seen
        folds = rng.permutation(len(seen.targets)) % FOLDS
        self._trained = folds != np.arange(members)[:, None] % FOLDS
        # A pending trial claims more room the further it lies from every result.
        self._reach = cdist(seen.pending, seen.features).min(axis=1).clip(*PENDING_REACH)

    @abstractmethod
    def _each(self, features: Floats) -> Floats:
        """A row of predictions for each member."""

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The members' mean and spread, with neither hope nor doubt near a pending trial.

        A made-up result there would add to a committee's doubt, and so attract more trials.
        """
        each = self._each(features)
        mean, std = each.mean(axis=0), each.std(axis=0)
        if len(self._seen.pending):
            scaled = cdist(features, self._seen.pending) / self._reach
            nearness = np.exp(-(scaled.min(axis=1) ** 2))
            mean += nearness * np.maximum(self._seen.targets.min() - mean, 0)
            std *= 1 - nearness
        return mean, std + LEAST_STD

    def held_out(self) -> Floats:
        """For each observed row, the mean prediction of the members that did not train on it."""
        return np.asarray(self._each(self._seen.features).mean(axis=0, where=~self._trained))


class TreeCommittee(Committee):
    """A forest of randomised regression trees.

    It calls scikit-learn's trees directly, whose forests spend longer on checks than on fitting.
    """

    def __init__(self, seen: Observations, rng: np.random.Generator, trees: int = 16) -> None:
        super().__init__(seen, trees, rng)
        features = np.ascontiguousarray(seen.features, np.float32)
        state = np.random.RandomState(rng.bit_generator)
        with config_context(skip_parameter_validation=True):
            self._trees = [
                DecisionTreeRegressor(splitter="random", random_state=state)
                .fit(features, seen.targets, seen.weights * rows, check_input=False)
                .tree_
                for rows in self._trained
            ]

    def _each(self, features: Floats) -> Floats:
        single = np.ascontiguousarray(features, np.float32)
        return np.array([tree.predict(single).ravel() for tree in self._trees])


class NetworkCommittee(Committee):
    """Networks of one tanh layer, in one array. Adam trains them, then the output is solved for."""

    def __init__(self, seen: Observations, rng: np.random.Generator, steps: int = 60) -> None:
        super().__init__(seen, FOLDS, rng)
        features, targets = seen.features, seen.targets
        weights = self._trained * seen.weights / seen.weights.mean()
        self._first = _train(_inputs(features), targets, weights, steps, rng)
        hidden = self._hidden(features)
        weighted = hidden.mT * weights[:, None]
        gram = weighted @ hidden + RIDGE * len(targets) ** 0.5 * np.eye(HIDDEN)
        self._second = np.linalg.solve(gram, weighted @ targets[:, None])

    def _hidden(self, features: Floats) -> Floats:
        return np.asarray(np.tanh(_inputs(features) @ self._first))

    def _each(self, features: Floats) -> Floats:
        return np.asarray(self._hidden(features) @ self._second)[..., 0]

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


class Forest(BayesianSampler):
    """Bayesian optimisation with a forest, after SMAC (Hutter, Hoos and Leyton-Brown, 2011)."""

    most_evidence = 1000
    rounds = 3
    smooth = False

    def fit(self, seen: Observations, rng: np.random.Generator) -> TreeCommittee:
        return TreeCommittee(seen, rng)


Member = GaussianProcess | Committee


class Blend:
    """Weights each member by the inverse square of its mean squared error on held-out rows."""

    def __init__(self, members: Mapping[str, Member], targets: Floats) -> None:
        errors = np.array([np.mean((each.held_out() - targets) ** 2) for each in members.values()])
        weights = (errors + LEAST_STD**2) ** -2
        weights[weights < LEAST_WEIGHT * weights.sum()] = 0
        self.weights = dict(zip(members, weights / weights.sum(), strict=True))
        self._members = members

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        mean, std = np.zeros((2, len(features)))
        for name, weight in self.weights.items():
            if weight:
                its_mean, its_std = self._members[name].predict(features)
                mean += weight * its_mean
                std += weight * its_std
        return mean, std


class Ensemble(BayesianSampler):
    """Bayesian optimisation with a blend of a Gaussian process, a forest and neural networks."""

    most_evidence = 300

    def fit(self, seen: Observations, rng: np.random.Generator) -> Blend:
        members: dict[str, Member] = {
            "Gaussian process": fit_process(seen, self.encoding, rng),
            "Forest": TreeCommittee(seen, rng, trees=8),
            "Neural networks": NetworkCommittee(seen, rng, steps=40),
        }
        return Blend(members, seen.targets)

    def findings(self, history: History) -> dict[str, str]:
        rng = np.random.default_rng(self.problem.seed)
        if (evidence := self.evidence(history, rng)) is None:
            return {}
        seen = self.observations(evidence.thinned(self.most_evidence), self.encoding.points([]))
        weights = self.fit(seen, rng).weights
        return {"Weights of the models": "\n".join(f"- {n}: {w:.0%}" for n, w in weights.items())}
