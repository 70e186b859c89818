"""Configurations as unit vectors: making a new one from others, and picking distinct ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Choice, Floats, Params, Space

USUAL_TRIALS = 100


def genes(space: Space, params: Params, rng: np.random.Generator) -> Floats:
    """The unit vector, random where inactive, so that a child may enter a branch anywhere."""
    active = [name in params for name in space.free]
    return np.where(active, space.to_unit(params), rng.random(len(active)))


def unordered(space: Space) -> NDArray[np.bool_]:
    """Marks the coordinates that stand for choices, along which distance means nothing."""
    return np.array([isinstance(space.dimensions[n], Choice) for n in space.free], dtype=bool)


def reflect(point: Floats) -> Floats:
    """Folds a point back into the unit cube. Clipping would pile points onto the bounds."""
    return 1 - np.abs(point % 2 - 1)


def population_size(problem: Problem, per_root_trial: float, least: int) -> int:
    """A size that grows as the root of the trial budget, as the number of generations then does."""
    return max(round(per_root_trial * (problem.trials or USUAL_TRIALS) ** 0.5), least)


def rand_1_bin(
    target: Floats, parents: Floats, rng: np.random.Generator, mutation: float, crossover: float
) -> Floats:
    """Differential evolution's rand/1/bin challenger to `target` (Storn and Price, 1997).

    Three distinct rows of `parents`, which should not hold `target`, give the mutant
    a + mutation * (b - c); random points stand in for any that are missing. Each coordinate comes
    from the mutant with probability `crossover`, and at least one does.
    """
    width = len(target)
    stand_ins = rng.random((max(3 - len(parents), 0), width))
    pool = np.vstack([*parents, *stand_ins])
    base, plus, minus = pool[rng.choice(len(pool), 3, replace=False)]
    mutant = base + mutation * (plus - minus)
    # Clipping would pile points onto the bounds; this lands between the base and the bound.
    bound = np.clip(mutant, 0, 1)
    mutant = np.where(mutant == bound, mutant, base + rng.random(width) * (bound - base))
    crossed = rng.random(width) < crossover
    crossed[rng.integers(width)] = True
    return np.where(crossed, mutant, target)


def normal_within_unit(centres: Floats, widths: Floats | float, rng: np.random.Generator) -> Floats:
    """Truncated normal draws. `scipy.stats.truncnorm` would cost more than a whole suggestion."""
    quantiles = rng.uniform(ndtr(-centres / widths), ndtr((1 - centres) / widths))
    return np.asarray(np.clip(centres + widths * ndtri(quantiles), 0, 1))


def distinct_best(space: Space, ranked: Sequence[Params], count: int, seed: int = 0) -> list[int]:
    """Indices of each K-means cluster's best, of at most `count` clusters, best first.

    `ranked` goes from best to worst. A cluster of poor points has a best too, so pass only
    candidates that would be acceptable.
    """
    from sklearn.cluster import KMeans

    if not ranked or not space.free:
        return [0] if ranked else []
    points = _coordinates(space, ranked)
    clusters = min(count, len(np.unique(points, axis=0)))
    labels = KMeans(clusters, n_init=4, random_state=seed % 2**32).fit_predict(points)
    return sorted(np.unique(labels, return_index=True)[1].tolist())


def _coordinates(space: Space, configurations: Sequence[Params]) -> Floats:
    """Unit coordinates in which any two choices are as far apart as the ends of a range."""
    units = np.array([space.to_unit(params) for params in configurations])
    columns = []
    for name, column in zip(space.free, units.T, strict=True):
        dimension = space.dimensions[name]
        if isinstance(dimension, Choice):
            active = np.array([name in params for params in configurations])
            picked = dimension.indices(column)[:, None] == np.arange(dimension.size)
            columns.append((picked & active[:, None]) / np.sqrt(2))
        else:
            columns.append(column)
    return np.column_stack(columns)
