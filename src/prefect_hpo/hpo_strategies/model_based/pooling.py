"""One ranking of every trial, from results at several budgets.

A higher budget holds only the survivors of the one below. A model of those alone never learns
where trials were dropped, and keeps going back there.
"""

import numpy as np

from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.history import Evidence, History, normal_scores


def pooled_evidence(history: History, rng: np.random.Generator, precedents: int) -> Evidence:
    """Like `History.evidence`, which it equals while there is one budget.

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
