"""Puts every budget's results on the scale of the highest, so that one model learns from all."""

import numpy as np

from prefect_hpo.hpo_strategies.history import Evidence
from prefect_hpo.study.space import Floats


def on_one_scale(levels: list[Evidence]) -> Evidence:
    """Each configuration once, at the highest budget that it reached. `levels` rise in budget."""
    known, *higher = levels
    for level in higher:
        _, went_on, arrived = np.intersect1d(
            _keys(known.points), _keys(level.points), return_indices=True
        )
        left = np.delete(np.arange(len(known)), went_on)
        gaps = level.losses[arrived] - known.losses[went_on]
        shift = float(np.median(gaps)) if len(gaps) else 0.0
        # What was left behind must not look better than the best that went on.
        shift = max(shift, level.losses.min() - known.losses[left].min(initial=np.inf))
        known = Evidence(
            [known.params[row] for row in left] + level.params,
            np.concatenate([known.points[left], level.points]),
            np.concatenate([known.losses[left] + shift, level.losses]),
        )
    return known


def _keys(points: Floats) -> np.ndarray:
    return np.ascontiguousarray(points).view(f"V{points.itemsize * points.shape[1]}").ravel()
