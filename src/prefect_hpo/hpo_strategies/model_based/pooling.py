"""Pools the results of several budgets into one body of evidence, by rank or by loss.

A higher budget holds only the survivors of the one below. A model of those alone never learns
where trials were dropped, and keeps going back there.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.sampler import Evidence, History, normal_scores


def pooled_evidence(history: History, rng: np.random.Generator, precedents: int) -> Evidence:
    """One ranking of every trial, which equals `History.evidence` while there is one budget.

    Trials take their ranks at the lowest budget. Those that went on swap ranks among themselves,
    by their results at each higher one, so losses at unequal budgets are never compared.
    """
    levels = history.by_budget(rng)
    if len(levels) < 2:
        return history.evidence(rng, precedents=precedents)
    scores: dict[bytes, float] = {}
    trials: dict[bytes, tuple[Params, Floats]] = {}
    failures: set[bytes] = set()
    for level, failed in levels:
        keys = [point.tobytes() for point in level.points]
        failures.update(keys[row] for row in np.flatnonzero(failed))
        trials.update(zip(keys, zip(level.params, level.points, strict=True), strict=True))
        earlier = np.array([scores.get(key, np.nan) for key in keys])
        scores.update(zip(keys, _rescored(level.losses, earlier).tolist(), strict=True))
    losses = np.array(list(scores.values()))
    losses[[key in failures for key in scores]] = losses.max() + 1
    params, points = zip(*trials.values(), strict=True)
    return history.beside_precedents(Evidence(list(params), np.array(points), losses), precedents)


def _rescored(losses: Floats, earlier: Floats) -> Floats:
    """The `earlier` scores, dealt out in order of `losses`. Newcomers, with NaN, fit in between."""
    # Ties are broken, or a budget too small to tell trials apart would leave nothing to deal.
    ranks = losses.argsort(kind="stable").argsort().astype(float)
    own, known = normal_scores(ranks), ~np.isnan(earlier)
    if not known.any():
        return own
    places = np.sort(own[known])
    return np.asarray(own + np.interp(own, places, np.sort(earlier[known]) - places))


def on_one_scale(levels: list[tuple[Evidence, NDArray[np.bool_]]]) -> Evidence:
    """Each configuration's latest loss, shifted to the highest budget's scale; failures last.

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
    keys = _keys(lower.points), _keys(level.points)
    _, went_on, arrived = np.intersect1d(*keys, return_indices=True)
    left = np.delete(np.arange(len(lower)), went_on)
    gaps = _known(level.losses[arrived] - lower.losses[went_on])
    shift = float(np.median(gaps)) if len(gaps) else 0.0
    higher = _known(level.losses)
    if len(higher):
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
