"""What the models of the loss have in common."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from prefect_hpo.hpo_strategies.model_based.encoding import Mask
from prefect_hpo.study.space import Floats

FOLDS = 4
LEAST_STD = 1e-6
PLAIN_SHARE = 0.6


class Surrogate(Protocol):
    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the target at each row."""


class CheckedSurrogate(Surrogate, Protocol):
    def held_out(self) -> Floats:
        """A prediction of each observed target that was made without it."""


@dataclass(frozen=True)
class Observations:
    """What a model is fitted to. `pending` holds the features of trials with no result yet."""

    features: Floats
    targets: Floats
    weights: Floats
    pending: Floats

    def with_lies(self) -> tuple[Floats, Floats, Floats]:
        """Features, targets and weights in which each pending trial has done badly."""
        count = len(self.pending)
        return (
            np.concatenate([self.features, self.pending]),
            np.append(self.targets, np.full(count, np.quantile(self.targets, 0.75))),
            np.append(self.weights, np.full(count, self.weights.max())),
        )


def training_rows(members: int, rows: int, rng: np.random.Generator) -> Mask:
    """The rows that each member of a committee trains on: all but one fold."""
    return np.asarray(rng.permutation(rows) % FOLDS != np.arange(members)[:, None] % FOLDS)


def out_of_fold(predictions: Floats, trained: Mask) -> Floats:
    """For each row, the mean prediction of the members that did not train on it."""
    return np.asarray(predictions.mean(axis=0, where=~trained[:, : predictions.shape[1]]))


def standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def tamed(losses: Floats) -> Floats:
    """Standardised losses with the bad tail compressed, so that a diverged trial hides nothing."""
    best = losses.min()
    worse = losses[losses > best]
    if not len(worse):
        return np.zeros(len(losses))
    scaled = (losses - best) / (np.quantile(worse, PLAIN_SHARE, method="lower") - best)
    excess = np.maximum(scaled - 1, 0)
    return standardised(np.minimum(scaled, 1) + np.log1p(np.log1p(excess)))
