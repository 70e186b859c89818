"""Decides what a table's signs amount to: an accident, its repair, or change that has lasted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from prefect_hpo.data.checks.baseline import Baseline
from prefect_hpo.data.checks.column_signs import certain_leaks, unusable_columns
from prefect_hpo.data.checks.examining import (
    LEAST_SOUND_ROWS,
    MOST_GUESSED_ROWS,
    examine,
    examine_first,
)
from prefect_hpo.data.checks.findings import NEVER_REAL, Finding
from prefect_hpo.data.checks.probe import Probe, agreement, order_of, squared_errors, truth_of
from prefect_hpo.data.checks.profile import MOST_ROWS
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.known_rows import Changes, Mask, is_among, surplus
from prefect_hpo.data.portable.columns import find_column
from prefect_hpo.data.prepared import CheckedTable
from prefect_hpo.data.splits import Rows, thinned

LEAST_LATER_ROWS = 20
ENOUGH_LATER_ROWS = 200
LEAST_KEPT_AGREEMENT = 0.8
MOST_ERROR_RATIO = 1.1
HOLDS_IF_PAST = 3

Lazy = Callable[[], Baseline | None]


def _no_rows() -> Rows:
    return np.arange(0)


@dataclass(frozen=True)
class Soundness:
    """The checks' answer. The table is suspect if there are `findings`.

    `outlasted` are findings that proved to be real change. `left_out` are rows of an accident
    that has ended, or a few with wild values. `unjudged` rows came after a hold, and are too few
    to say which it was. `holds` counts the runs in a row that met this break.
    """

    findings: list[Finding] = field(default_factory=list)
    outlasted: list[Finding] = field(default_factory=list)
    left_out: Rows = field(default_factory=_no_rows)
    unjudged: Rows = field(default_factory=_no_rows)
    holds: int = 0


def assess(
    table: CheckedTable, champion: Baseline | None, held: Lazy, earlier: Iterable[Baseline]
) -> Soundness:
    """Whether a table is sound, by the champion's.

    `held` is a later version that was doubted, and `earlier` are champions before this one.
    """
    rows, left_out = order_of(table.dataset), _no_rows()
    if champion is None:
        if held() and (leaks := list(certain_leaks(table.dataset, rows))):
            return Soundness(leaks)
        champion = _sound_part(table, held())
    elif len(champion.suspect) and _has_columns(table, champion):
        is_left_out = _still_suspect(table, rows, champion) & _unknown(table, rows, champion)
        if _stand_out(table, rows, is_left_out, champion):
            rows, left_out = rows[~is_left_out], rows[is_left_out]
        else:
            champion = _knowing(table, champion, rows[is_left_out])
    findings = _findings(table, rows, champion)
    # A few wild values may be true, and are no cause to stop, but would bend a linear model.
    if strays := [each.rows for each in findings if each.sign == "strays"]:
        left_out = np.unique(np.concatenate([left_out, *strays]))
        rows = rows[~np.isin(rows, left_out)]
        findings = _findings(table, rows, champion)
    if not findings or (champion and _is_repair(table, rows, findings, champion, earlier)):
        return Soundness(left_out=left_out)
    suspect, doubted = Soundness(findings, left_out=left_out, holds=1), held()
    if champion is None or doubted is None or not _has_columns(table, doubted):
        return suspect
    return _after_hold(table, rows, suspect, champion, doubted)


def _after_hold(
    table: CheckedTable, rows: Rows, suspect: Soundness, champion: Baseline, doubted: Baseline
) -> Soundness:
    """What the rows that came after a hold say of its cause."""
    signs, left_out = {each.sign for each in suspect.findings}, suspect.left_out
    is_same_break = signs <= {"labels", *doubted.signs}
    suspect = replace(suspect, holds=1 + is_same_break * doubted.holds)
    is_suspect = _still_suspect(table, rows, doubted)
    is_later = _unknown(table, rows, doubted) & ~is_suspect
    first, later = rows[is_suspect], rows[is_later]
    if len(later) < max(LEAST_LATER_ROWS, min(len(first) / 2, ENOUGH_LATER_ROWS)):
        return replace(suspect, unjudged=later)
    if len(first) and not _findings(table, rows[~is_suspect], champion):
        is_accident = _stand_out(table, rows, is_suspect, champion)
        return Soundness(left_out=np.concatenate([left_out, first]) if is_accident else left_out)
    # The world does not change the past, so a table that does must stay so for longer.
    is_of_past = any(not len(each.rows) for each in suspect.findings)
    if signs & {*NEVER_REAL} or not is_same_break or (is_of_past and doubted.holds < HOLDS_IF_PAST):
        return suspect
    before = rows[~is_suspect & ~is_later]
    if _is_learnable(table.dataset, before, first, later, champion, doubted):
        return Soundness(outlasted=suspect.findings, left_out=left_out, holds=suspect.holds)
    return suspect


def _stand_out(table: CheckedTable, rows: Rows, are_odd: Mask, champion: Baseline) -> bool:
    """Whether some rows are still suspect once the later ones count as usual too."""
    if not are_odd.any():
        return False
    others = table.known_rows(champion.known.columns)[rows[~are_odd]]
    return bool(_findings(table, rows, replace(champion, known=others)))


def _knowing(table: CheckedTable, then: Baseline, rows: Rows) -> Baseline:
    return replace(then, known=then.known + table.known_rows(then.known.columns)[rows])


def _findings(table: CheckedTable, rows: Rows, then: Baseline | None) -> list[Finding]:
    if then is None:
        return examine_first(table.dataset, rows)
    dropped = table.study.data.drop
    needed = {name: each for name, each in then.inputs.items() if not find_column(name, dropped)}
    if unusable := unusable_columns(table.rows, needed, then.profile):
        return unusable
    if not _has_columns(table, then):
        return examine_first(table.dataset, rows)
    if len(needed) < len(then.inputs):
        then = replace(then, fit=None)  # It leans on a column that the study has given up.
    return examine(table.dataset, rows, table.known_rows(then.known.columns)[rows], then)


def _has_columns(table: CheckedTable, then: Baseline) -> bool:
    return all(find_column(name, table.rows.columns) for name in then.known.columns)


def _unknown(table: CheckedTable, rows: Rows, then: Baseline) -> Mask:
    return Changes.between(then.known, table.known_rows(then.known.columns)[rows]).changed


def _still_suspect(table: CheckedTable, rows: Rows, then: Baseline) -> Mask:
    """The rows that a version doubted. Of equal rows, it doubted the last."""
    hashes = table.known_rows(then.known.columns).labelled
    assert hashes is not None
    return ~surplus(hashes[rows][::-1], then.suspect)[::-1]


def _sound_part(table: CheckedTable, held: Baseline | None) -> Baseline | None:
    """A held first version less its suspect rows, as a yardstick for as long as those remain."""
    if held is None or held.known.labelled is None or not _has_columns(table, held):
        return None
    if not _still_suspect(table, np.arange(len(table.rows)), held).any():
        return None
    known = held.known[~is_among(held.known.labelled, held.suspect)]
    return Baseline(held.version, held.inputs, known, held.suspect[:0], lambda rows: None)


def _is_repair(
    table: CheckedTable,
    rows: Rows,
    findings: list[Finding],
    champion: Baseline,
    earlier: Iterable[Baseline],
) -> bool:
    """Whether the champion's own table was the odd one, and this one is as before it."""
    has_shrunk = any(each.sign == "lost_rows" and each.column is None for each in findings)
    if has_shrunk or not _has_columns(table, champion):
        return False
    changes = Changes.between(champion.known, table.known_rows(champion.known.columns)[rows])
    if changes.only_moves_on:
        return False  # Among more rows, an accident would only be harder to see.
    return any(each.profile and not _findings(table, rows, each) for each in earlier)


def _is_learnable(
    data: Dataset, before: Rows, first: Rows, later: Rows, champion: Baseline, doubted: Baseline
) -> bool:
    """Whether a break's `first` rows predict its `later` ones as well as rows did `before` it."""
    later = thinned(later, MOST_GUESSED_ROWS)
    truth, old = truth_of(data, later), champion.guess(later)
    profile = champion.profile or doubted.profile
    usual = profile.agreement if profile else 1.0
    if champion.fit is not None:
        usual = min(champion.fit.worst_agreement, max(usual, champion.fit.worst_agreement / 2))
    # Each learner's guesses, with the agreement that can be asked of it.
    learners = [] if (guesses := doubted.guess(later)) is None else [(guesses, usual)]
    if min(len(first), len(before)) >= LEAST_SOUND_ROWS / 2:
        as_many = thinned(before, min(len(first), MOST_ROWS))
        attainable = agreement(Probe(data, as_many).guesses, truth_of(data, as_many))
        guesses = Probe(data, thinned(first, MOST_ROWS)).guess(later)
        learners.append((guesses, min(usual, max(attainable, usual / 2))))
    if not learners or not truth.std(axis=0).any():
        return False
    agreements = [(agreement(guesses, truth), bar) for guesses, bar in learners]
    if old is not None:
        # A few rows teach little, but a rule that has only moved or turned round is known already.
        agreements.append((abs(agreement(old, truth)), usual))
        error = min(squared_errors(guesses, truth).mean() for guesses, _ in learners)
        if error > MOST_ERROR_RATIO * squared_errors(old, truth).mean():
            return False
    noise = 1 / np.sqrt(len(later))
    return any(found > LEAST_KEPT_AGREEMENT * bar - noise for found, bar in agreements)
