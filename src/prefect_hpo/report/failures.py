"""Why trials failed, and whether they failed in one region of the space."""

import re
from collections import Counter
from typing import Any

import numpy as np
from scipy import stats

from prefect_hpo.core.dimensions import Choice
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.text import Table, shorten, shown
from prefect_hpo.report.standings import design, thinned

LEAST_FAILURES = 3
LEAST_FAILING_SHARE = 0.5
LEAST_COVERED_SHARE = 0.5
LUCK = 0.02
MOST_STUDIED = 2000
MOST_CAUSES = 5


def cause_of(trial: Trial) -> str:
    """An exception's type alone, since its message may quote a row."""
    error = trial.error or ""
    found = re.match(r"(\w+): ", error)
    return found[1] if found else shorten(error.partition("\n")[0], 80)


def causes(ledger: Ledger) -> Table:
    failed = [trial for trial in ledger.trials.values() if trial.state == "failed"]
    first = {cause_of(trial): trial.number for trial in reversed(failed)}
    counts = Counter(map(cause_of, failed)).most_common(MOST_CAUSES)
    rows = [[cause, f"{count:,}", str(first[cause])] for cause, count in counts]
    return Table(["Cause", "Trials", "First in trial"], rows)


def failure_cautions(ledger: Ledger) -> list[str]:
    """Names a region of one or two limits, if it holds more of the failures than luck would."""
    if ledger.counts["failed"] < LEAST_FAILURES or not ledger.problem.space.free:
        return []
    trials = thinned([trial for trial in ledger.trials.values() if trial.steps], MOST_STUDIED)
    failed = np.array([trial.state == "failed" for trial in trials])
    sides, words = _limits(ledger, trials)
    inside, chosen, best_luck = np.ones(len(trials), dtype=bool), [], LUCK
    for depth in (1, 2) if words else ():
        sizes, hits = (sides & inside).sum(axis=1), (sides & inside & failed).sum(axis=1)
        # A chi-squared ranking is quick; only its best region gets the exact test.
        excess = hits - sizes * failed.mean()
        index = int(np.argmax(excess / np.sqrt(np.maximum(sizes * (len(trials) - sizes), 1))))
        tail = stats.hypergeom.sf(hits[index] - 1, len(trials), failed.sum(), sizes[index])
        luck = tail * min(len(words), 8 * len(ledger.problem.space.free)) ** depth
        if depth == 1 or luck < best_luck:
            inside &= sides[index]
            chosen.append(words[index])
            best_luck = min(luck, LUCK)
    there = int((inside & failed).sum())
    least = max(LEAST_FAILING_SHARE * inside.sum(), LEAST_COVERED_SHARE * failed.sum())
    if best_luck >= LUCK or there < least:
        return []
    cause = Counter(cause_of(trials[i]) for i in np.flatnonzero(inside & failed)).most_common(1)
    return [
        f"{there:,} of {inside.sum():,} trials failed where {' and '.join(chosen)}, against "
        f"{failed.sum() - there:,} of {(~inside).sum():,} elsewhere (mostly "
        f"{cause[0][0].rstrip('.')}). Fix the cause, or leave that region out of `space`."
    ]


def _limits(ledger: Ledger, trials: list[Trial]) -> tuple[Any, list[str]]:
    """Each limit on one parameter that is worth trying: the trials within it, and its words."""
    space = ledger.problem.space
    x, meanings = design(space, [trial.params for trial in trials])
    failed = np.array([trial.state == "failed" for trial in trials])
    sides, words = [], []
    for column, (name, option) in zip(x.T, meanings, strict=True):
        dimension = space.dimensions[name]
        if isinstance(dimension, Choice):
            sides.append(column == 1)
            words.append(f"{name} is {shown(dimension.values[option or 0])}")
            continue
        values = np.array([trial.params.get(name, np.nan) for trial in trials], dtype=float)
        for cut in thinned(np.unique(values[failed & np.isfinite(values)]).tolist(), 40):
            sides += [values >= cut, values <= cut]
            words += [f"{name} is {shown(cut)} or {side}" for side in ("more", "less")]
    return np.array(sides), words
