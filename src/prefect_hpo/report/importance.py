"""How much each parameter mattered."""

from collections import Counter

import numpy as np

from prefect_hpo.report.standings import Standings

LEAST_TRIALS = 10
TREES = 24


def importances(standings: Standings) -> dict[str, float]:
    """Shares of the variance in rank that a forest explains, largest first. Empty if unknown."""
    cohort = standings.cohort
    if len(cohort.trials) < LEAST_TRIALS or not np.ptp(cohort.losses):
        return {}
    from sklearn.tree import ExtraTreeRegressor

    x, meanings = standings.design
    if not meanings:
        return {}
    ranks, leaf = cohort.ranks, max(2, len(x) // 100)
    trees = (
        ExtraTreeRegressor(min_samples_leaf=leaf, random_state=seed).fit(x, ranks)
        for seed in range(TREES)
    )
    shares: Counter[str] = Counter()
    by_column = np.mean([tree.feature_importances_ for tree in trees], axis=0)
    for (name, _), share in zip(meanings, by_column, strict=True):
        shares[name] += share
    return dict(shares.most_common())
