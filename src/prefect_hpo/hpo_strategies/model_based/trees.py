"""A forest of randomised regression trees, whose disagreement is its uncertainty."""

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.surrogate import (
    Observations,
    out_of_fold,
    training_rows,
)


class TreeCommittee:
    """Calls scikit-learn's trees directly: its forests spend longer on checks than on fitting."""

    def __init__(self, seen: Observations, rng: np.random.Generator, trees: int = 16) -> None:
        targets, weights = seen.targets, seen.weights
        features = np.ascontiguousarray(seen.features, np.float32)
        self._seen = seen
        self._trained = training_rows(trees, len(targets), rng)
        state = np.random.RandomState(rng.bit_generator)
        with config_context(skip_parameter_validation=True):
            self._trees = [
                DecisionTreeRegressor(splitter="random", random_state=state)
                .fit(features, targets, weights * rows, check_input=False)
                .tree_
                for rows in self._trained
            ]

    def _each(self, features: Floats) -> Floats:
        single = np.ascontiguousarray(features, np.float32)
        return np.array([tree.predict(single).ravel() for tree in self._trees])

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        return self._seen.committee_prediction(features, self._each(features))

    def held_out(self) -> Floats:
        return out_of_fold(self._each(self._seen.features), self._trained)
