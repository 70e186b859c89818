"""What the models of the loss have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.spatial.distance import cdist

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.encoding import Mask

FOLDS = 4
PENDING_REACH = (0.03, 0.5)
LEAST_STD = 1e-6
PLAIN_SHARE = 0.9
MOST_PLAIN_MEDIANS = 20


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

    def committee_prediction(self, features: Floats, each: Floats) -> tuple[Floats, Floats]:
        """The mean and spread of `each`, with neither hope nor doubt near a pending trial.

        A made-up result there would add to a committee's doubt, and so attract more trials.
        """
        mean, std = each.mean(axis=0), each.std(axis=0)
        if len(self.pending):
            scaled = cdist(features, self.pending) / self._reach
            nearness = np.exp(-(scaled.min(axis=1) ** 2))
            mean += nearness * np.maximum(self.targets.min() - mean, 0)
            std *= 1 - nearness
        return mean, std + LEAST_STD

    @cached_property
    def _reach(self) -> Floats:
        """A pending trial claims more room the further it lies from every result."""
        return np.asarray(cdist(self.pending, self.features).min(axis=1).clip(*PENDING_REACH))


def training_rows(members: int, rows: int, rng: np.random.Generator) -> Mask:
    """The rows that each member of a committee trains on: all but one fold."""
    return np.asarray(rng.permutation(rows) % FOLDS != np.arange(members)[:, None] % FOLDS)


def out_of_fold(predictions: Floats, trained: Mask) -> Floats:
    """For each row, the mean prediction of the members that did not train on it."""
    return np.asarray(predictions.mean(axis=0, where=~trained))


def standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def tamed(losses: Floats) -> Floats:
    """Standardised losses with the bad tail compressed, so that a diverged trial hides nothing."""
    best = losses.min()
    worse = losses[losses > best]
    if not len(worse):
        return np.zeros(len(losses))
    median, high = np.quantile(worse, [0.5, PLAIN_SHARE], method="lower") - best
    scaled = (losses - best) / min(high, MOST_PLAIN_MEDIANS * median)
    excess = np.maximum(scaled - 1, 0)
    return standardised(np.minimum(scaled, 1) + np.log1p(np.log1p(excess)))
