"""The statistics of a race: which configurations are worse than the best, on shared instances."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from prefect_hpo.core.space import Floats


def rank_sums(losses: Floats) -> Floats:
    """For each column (configuration), the sum over rows (instances) of its rank in the row."""
    return np.asarray(stats.rankdata(losses, axis=1).sum(axis=0))


def friedman(losses: Floats) -> tuple[float, float]:
    """Friedman's statistic, corrected for ties, and the standard error of a gap in rank sums.

    The error is that of Conover's post-hoc test, which SciPy lacks.
    """
    rows, columns = losses.shape
    centred = stats.rankdata(losses, axis=1) - (columns + 1) / 2
    total, between = (centred**2).sum(), (centred.sum(axis=0) ** 2).sum()
    if total == 0:
        return 0.0, 0.0
    variance = 2 * max(rows * total - between, 0) / ((rows - 1) * (columns - 1))
    return float((columns - 1) * between / total), float(np.sqrt(variance))


def worse_than_best(losses: Floats, confidence: float) -> NDArray[np.bool_]:
    """Marks the columns to drop: by Friedman's and Conover's tests, or by Wilcoxon's for two."""
    rows, columns = losses.shape
    if columns == 2:
        gaps = losses[:, 0] - losses[:, 1]
        lead = np.sign(gaps) @ stats.rankdata(abs(gaps))
        # SciPy permutes when there are ties, which takes a second a test.
        tied = len(set(abs(gaps)) - {0}) < rows
        method = "asymptotic" if tied else "auto"
        differ = gaps.any() and stats.wilcoxon(gaps, method=method).pvalue < 1 - confidence
        return np.array([differ and lead > 0, differ and lead < 0])
    statistic, error = friedman(losses)
    if columns < 2 or stats.chi2.sf(statistic, columns - 1) >= 1 - confidence:
        return np.zeros(columns, dtype=bool)
    sums = rank_sums(losses)
    least_gap = error * stats.t.ppf((1 + confidence) / 2, (rows - 1) * (columns - 1))
    return np.asarray(sums - sums.min() > least_gap)
