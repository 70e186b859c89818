"""The checks that warn a reviewer: leaks, optimism, ranges too narrow, and regions that fail."""

import re
from collections import Counter
from typing import Any

import numpy as np
from scipy import stats

from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.space import Choice, Dimension, Floats, Range, Space
from prefect_hpo.core.text import Table, shorten, shown
from prefect_hpo.data.checks.skill import column_skills
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Split
from prefect_hpo.report.leaderboard import Leaderboard, design_matrix, subsample

SUSPICIOUS_FOR_CLASSES = 0.96
SUSPICIOUS_FOR_NUMBERS = 0.97
MOST_NAMED = 5

# In halves of the holdout's 95% interval. The search's own noise widens the gap a little too.
BEYOND_NOISE = 1.4
LEAST_SHARE_OF_SKILL = 0.05

AT_EDGE = 0.05
NEAR_EDGE = 0.1
LEAST_TRIALS = 8
EDGE_SIGNIFICANCE = 0.01

LEAST_FAILURES = 3
LEAST_FAILING_SHARE = 0.5
LEAST_COVERED_SHARE = 0.5
REGION_SIGNIFICANCE = 0.02
MOST_STUDIED = 2000
MOST_CAUSES = 5


def leak_cautions(dataset: Dataset, split: Split) -> list[str]:
    """Warn of columns that predict the target almost perfectly by themselves."""
    is_regression = dataset.target.labels is None
    bar = SUSPICIOUS_FOR_NUMBERS if is_regression else SUSPICIOUS_FOR_CLASSES
    skills = column_skills(dataset, split.search)
    found = sorted((name for name in skills if skills[name] >= bar), key=lambda n: -skills[n])
    if not found:
        return []
    names = ", ".join(map(repr, found[:MOST_NAMED]))
    more = f" and {len(found) - MOST_NAMED} more" if len(found) > MOST_NAMED else ""
    subject = f"The column {names}" if len(found) == 1 else f"Each of the columns {names}{more}"
    return [
        f"{subject} predicts {dataset.target.name!r} almost perfectly by itself. If it is not "
        "known when a prediction is made, the scores are too good: add it to `data.drop`."
    ]


def optimism_cautions(
    searched: float, holdout: float, interval: tuple[float, float] | None, dummy: float
) -> list[str]:
    """Warn of a search score that is well above the holdout's."""
    if interval is None:
        return []
    gap, noise = searched - holdout, max(interval[1] - holdout, (interval[1] - interval[0]) / 2)
    # On a large table a trifling gap is beyond noise, so it must also be a share of the skill.
    if gap <= max(BEYOND_NOISE * noise, LEAST_SHARE_OF_SKILL * abs(searched - dummy)):
        return []
    return [
        f"The search score, {searched:.4g}, is well above the holdout's, {holdout:.4g}. Either the "
        "search fitted the folds' noise, or the holdout's rows differ from the rest, as under "
        "drift. Expect the holdout's score."
    ]


def edge_cautions(board: Leaderboard) -> list[str]:
    """Warn of best values at the end of their range, where a wider range might do better."""
    cautions = []
    for name, value in board.best.params.items():
        dimension = board.space.dimensions.get(name)
        ends = None if dimension is None else _ends(dimension)
        if dimension is None or ends is None:
            continue
        place = _place(dimension, ends, value)
        is_top = place > 0.5
        end, distance = ends[is_top], min(place, 1 - place)
        is_fixed = board.header.kind == "table" and _is_natural(dimension, ends, is_top)
        if distance > NEAR_EDGE or is_fixed:
            continue
        places = [
            _place(dimension, ends, trial.params[name]) if name in trial.params else np.nan
            for trial in board.cohort.trials
        ]
        distances = abs(np.array(places) - is_top)
        is_bracketed = distance > AT_EDGE and (distances < distance).sum() > 1
        # An idle parameter often wins at an edge by chance, so scores must improve toward it.
        if not is_bracketed and _improves_toward_edge(board, name, distances):
            cautions.append(
                f"The best {name}, {shown(value)}, is {'near' if value != end else 'at'} the "
                f"{'top' if is_top else 'bottom'} of its range ({shown(ends[0])} to "
                f"{shown(ends[1])}), and scores improve toward it. Widen the range in `space`."
            )
    return cautions


def _ends(dimension: Dimension) -> tuple[float, float] | None:
    """The lowest and highest value. Lists of numbers count as ranges, as in a grid."""
    if dimension.size < 3:
        return None
    if isinstance(dimension, Range):
        return dimension.snap(dimension.low), dimension.snap(dimension.high)
    values: list[Any] = dimension.values
    return (min(values), max(values)) if {type(v) for v in values} <= {int, float} else None


def _place(dimension: Dimension, ends: tuple[float, float], value: Any) -> float:
    if not isinstance(dimension, Range):
        values: list[Any] = dimension.values
        return sorted(values).index(value) / (dimension.size - 1)
    low, at, high = (np.log if dimension.log else np.array)([ends[0], value, ends[1]])
    return float((at - low) / (high - low))


def _is_natural(dimension: Dimension, ends: tuple[float, float], is_top: bool) -> bool:
    """Whether an estimator allows no more: shares stop at 0 and 1, and counts at 1 or 2."""
    low, high = ends
    if is_top:
        return bool(high == 1 and low >= 0 and not getattr(dimension, "log", False))
    return bool(low == 0 or (isinstance(low, int) and low in (1, 2)))


def _improves_toward_edge(board: Leaderboard, name: str, distances: Floats) -> bool:
    """Tests the slope at the edge in a regression of rank on every parameter.

    A sampler settles on some value of an idle parameter while it improves the others, so the
    others and the trial's number are held fixed.
    """
    cohort, active = board.cohort, np.isfinite(distances)
    count = int(active.sum())
    if count < LEAST_TRIALS:
        return False
    x, meanings = board.design_matrix
    others = x[:, [each != name for each, _ in meanings]]
    order = np.array([trial.number for trial in cohort.trials])
    # Terms in order of need, as many as the trials can pay for.
    terms = [distances, np.ones(len(x)), distances**2, *others.T, *others.T**2, order]
    terms_used = np.column_stack(terms[: count // 2])[active]
    inverse, ranks = np.linalg.pinv(terms_used), cohort.ranks[active]
    slopes = inverse @ ranks
    freedom = count - np.linalg.matrix_rank(terms_used)
    noise = np.sqrt(np.sum((ranks - terms_used @ slopes) ** 2) / freedom)
    error = max(noise, 1e-9) * np.linalg.norm(inverse[0])
    return bool(slopes[0] > stats.t.isf(EDGE_SIGNIFICANCE, freedom) * error)


def _cause_of(trial: Trial) -> str:
    """An exception's type alone, since its message may quote a row."""
    error = trial.error or ""
    found = re.match(r"(\w+): ", error)
    return found[1] if found else shorten(error.partition("\n")[0], 80)


def failure_causes(ledger: Ledger) -> Table:
    failed = [trial for trial in ledger.trials.values() if trial.state == "failed"]
    first = {_cause_of(trial): trial.number for trial in reversed(failed)}
    counts = Counter(map(_cause_of, failed)).most_common(MOST_CAUSES)
    rows = [[cause, f"{count:,}", str(first[cause])] for cause, count in counts]
    return Table(["Cause", "Trials", "First in trial"], rows)


def failure_cautions(ledger: Ledger) -> list[str]:
    """Warn of a region of one or two limits that holds more of the failures than chance would."""
    if ledger.counts["failed"] < LEAST_FAILURES or not ledger.problem.space.free:
        return []
    trials = subsample([trial for trial in ledger.trials.values() if trial.steps], MOST_STUDIED)
    failed = np.array([trial.state == "failed" for trial in trials])
    sides, words = _limits(ledger.problem.space, trials, failed)
    inside, chosen, best_p = np.ones(len(trials), dtype=bool), [], REGION_SIGNIFICANCE
    for depth in (1, 2) if words else ():
        sizes, hits = (sides & inside).sum(axis=1), (sides & inside & failed).sum(axis=1)
        # A chi-squared ranking is quick; only its best region gets the exact test.
        excess = hits - sizes * failed.mean()
        index = int(np.argmax(excess / np.sqrt(np.maximum(sizes * (len(trials) - sizes), 1))))
        tail = stats.hypergeom.sf(hits[index] - 1, len(trials), failed.sum(), sizes[index])
        p_value = tail * min(len(words), 8 * len(ledger.problem.space.free)) ** depth
        if depth == 1 or p_value < best_p:
            inside &= sides[index]
            chosen.append(words[index])
            best_p = min(p_value, REGION_SIGNIFICANCE)
    there = int((inside & failed).sum())
    least = max(LEAST_FAILING_SHARE * inside.sum(), LEAST_COVERED_SHARE * failed.sum())
    if best_p >= REGION_SIGNIFICANCE or there < least:
        return []
    cause = Counter(_cause_of(trials[i]) for i in np.flatnonzero(inside & failed)).most_common(1)
    return [
        f"{there:,} of {inside.sum():,} trials failed where {' and '.join(chosen)}, against "
        f"{failed.sum() - there:,} of {(~inside).sum():,} elsewhere (mostly "
        f"{cause[0][0].rstrip('.')}). Fix the cause, or leave that region out of `space`."
    ]


def _limits(space: Space, trials: list[Trial], failed: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each limit on one parameter that is worth trying: the trials within it, and its words."""
    x, meanings = design_matrix(space, [trial.params for trial in trials])
    sides, words = [], []
    for column, (name, option) in zip(x.T, meanings, strict=True):
        dimension = space.dimensions[name]
        if isinstance(dimension, Choice):
            sides.append(column == 1)
            words.append(f"{name} is {shown(dimension.values[option or 0])}")
            continue
        values = np.array([trial.params.get(name, np.nan) for trial in trials], dtype=float)
        for cut in subsample(np.unique(values[failed & np.isfinite(values)]).tolist(), 40):
            sides += [values >= cut, values <= cut]
            words += [f"{name} is {shown(cut)} or {side}" for side in ("more", "less")]
    return np.array(sides), words
