"""Picks configurations that are both good and different from each other."""

from collections.abc import Sequence

import numpy as np

from prefect_hpo.core.dimensions import Choice
from prefect_hpo.core.space import Floats, Params, Space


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
