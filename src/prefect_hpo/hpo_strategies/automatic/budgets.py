"""Puts every budget's results on the scale of the highest, so that one model learns from all."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.history import Evidence


def on_one_scale(levels: list[tuple[Evidence, NDArray[np.bool_]]]) -> Evidence:
    """Each configuration once, at the highest budget that it reached, and failures above all.

    `levels` are the results and which of them failed, by rising budget.
    """
    scored = [
        Evidence(level.params, level.points, np.where(failed, np.nan, level.losses))
        for level, failed in levels
    ]
    known = reduce(_raised_to, scored)
    failed = np.isnan(known.losses)
    others = known.losses[~failed] if not failed.all() else np.zeros(1)
    worst = others.max() + (np.ptp(others) or 1.0) / 4
    return Evidence(known.params, known.points, np.where(failed, worst, known.losses))


def _raised_to(lower: Evidence, level: Evidence) -> Evidence:
    _, went_on, arrived = np.intersect1d(
        _keys(lower.points), _keys(level.points), return_indices=True
    )
    left = np.delete(np.arange(len(lower)), went_on)
    gaps = _known(level.losses[arrived] - lower.losses[went_on])
    shift = float(np.median(gaps)) if len(gaps) else 0.0
    if len(higher := _known(level.losses)):
        # What was left behind must not look better than the best that went on.
        shift = max(shift, higher.min() - _known(lower.losses[left]).min(initial=np.inf))
    return Evidence(
        [lower.params[row] for row in left] + level.params,
        np.concatenate([lower.points[left], level.points]),
        np.concatenate([lower.losses[left] + shift, level.losses]),
    )


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _keys(points: Floats) -> np.ndarray:
    return np.ascontiguousarray(points).view(f"V{points.itemsize * points.shape[1]}").ravel()
