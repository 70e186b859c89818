"""Signs of a broken column: gaps, a stuck value, other units, another meaning, or a leak."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from prefect_hpo.data.checks.findings import Finding
from prefect_hpo.data.checks.label_signs import fisher
from prefect_hpo.data.checks.probe import Probe, agreement, truth_of
from prefect_hpo.data.checks.profile import (
    MOST_TIED_ROWS,
    ColumnProfile,
    Profile,
    as_numbers,
    rank_correlations,
)
from prefect_hpo.data.checks.skill import MOST_SKILL_ROWS, column_skills, monotone_skills
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.columns import Schema, conform, describe, find_column
from prefect_hpo.data.splits import Rows, thinned

MOST_ROWS = 4000
LEAST_ROWS = 24
LEAST_WEIGHT = 0.3
MOST_USUAL = 0.6
MOST_USUALLY_STUCK = 0.45
LEAST_SKILL_JUMP = 0.2
CERTAIN_SKILL = 0.998
NEAR_SKILL = 0.9
LEAST_SKILL_JUMP_IN_PERIOD = 0.6
LEAST_LEAK_ROWS = 100
MOST_STRAYS = 5


class Room(NamedTuple):
    """How far a column may go beyond its most unusual period, as a `share` of what is possible."""

    share: float
    least_distance: float


# A period may differ from the others by its season, which a whole table has no cause to.
PERIOD, WHOLE_TABLE = Room(0.5, 0.25), Room(0.2, 0.25)
# A first table's newest rows may be its first summer, so they are free to move.
NEWEST, DRIFT = Room(0.5, 1.0), Room(0.2, 0.0)


def column_breaks(
    features: pd.DataFrame, rows: Rows, profile: Profile, room: Room = PERIOD
) -> Iterator[Finding]:
    """What is wrong in these rows with the columns that matter."""
    sample = features.iloc[thinned(rows, MOST_ROWS)]
    named = rows[:0] if room is WHOLE_TABLE else rows
    for name, column in _that_matter(features, profile):
        evidence = len(rows) >= LEAST_ROWS and unusual_looks(sample[name], column, len(rows), room)
        if evidence:
            yield Finding("column", name, f"the column {name!r} {evidence}", named)
        elif column.limits and features[name].dtype.kind == "f":
            values = features[name].to_numpy()[rows]
            far = (values < column.limits[0]) | (values > column.limits[1])
            if far.any():
                evidence = (
                    f"the column {name!r} reaches {max(values[far], key=abs):.6g}, far beyond all "
                    f"its earlier values, whose median is {column.middle:.6g}"
                )
                yield Finding(
                    "column" if far.sum() > MOST_STRAYS else "strays", name, evidence, rows[far]
                )


def drifted_columns(features: pd.DataFrame, profile: Profile) -> Iterator[str]:
    """How the inputs that matter have moved further than in any earlier period."""
    for name, column in _that_matter(features, profile) if len(features) >= LEAST_ROWS else ():
        if how := unusual_looks(features[name], column, len(features), DRIFT):
            yield f"the column {name!r} {how}"


def _that_matter(features: pd.DataFrame, profile: Profile) -> list[tuple[str, ColumnProfile]]:
    least = LEAST_WEIGHT / len(profile.columns)
    return [(n, c) for n, c in profile.columns.items() if n in features and c.weight >= least]


def unusual_looks(column: pd.Series, profile: ColumnProfile, rows: int, room: Room) -> str | None:
    """How a column differs more from its profile than any period did, in words after its name."""
    values = as_numbers(column)
    now, usual = profile.looks_of(values, are_later=room is not WHOLE_TABLE), profile.usual_at(rows)

    def is_beyond(value: float, most: float) -> bool:
        return most < MOST_USUAL and value > most + room.share * (1 - most)

    if is_beyond(now.gaps, usual.gaps):
        return f"is empty in {now.gaps:.0%}, against the usual {profile.shares[-1]:.0%}"
    if is_beyond(now.stuck, usual.stuck) and usual.stuck < MOST_USUALLY_STUCK:
        return f"has one and the same value in {now.stuck:.0%}, against at most {usual.stuck:.0%}"
    if not is_beyond(now.distance, max(usual.distance, room.least_distance)):
        return None
    moved = f"has changed: {now.distance:.0%} of its values lie elsewhere than they did"
    if column.dtype.kind != "f" or profile.middle is None or now.gaps == 1:
        return moved
    return f"{moved}, and its median went from {profile.middle:.6g} to {np.nanmedian(values):.6g}"


def certain_leaks(
    dataset: Dataset, rows: Rows, profile: Profile | None = None
) -> Iterator[Finding]:
    """Columns that give the target away all but exactly, and came nowhere near that before."""
    for name, skill in column_skills(dataset, rows).items():
        column = profile.columns.get(name) if profile else None
        was_near = column is not None and (column.skill is None or column.skill > NEAR_SKILL)
        # Of a few rows with two classes, any good column may split them without a fault.
        is_certain = skill >= CERTAIN_SKILL and len(rows) >= LEAST_LEAK_ROWS
        is_certain = is_certain and not (profile is None and _is_formula(dataset, rows, name))
        if is_certain and not was_near and not _only_follows_trend(dataset, rows, name):
            evidence = (
                f"the column {name!r} gives {dataset.target.name!r} away: by itself it predicts it "
                "all but exactly. If it is not known when a prediction is made, add it to data.drop"
            )
            yield Finding(
                "leak", name, evidence, rows if len(rows) < len(dataset) / 2 else rows[:0]
            )


def _is_formula(dataset: Dataset, rows: Rows, name: str) -> bool:
    """Whether a number follows from this column, is no copy of it, and has no other cause.

    A leak hides the columns that do predict the target. Here, dropping it would leave nothing.
    """
    target, others = dataset.target, dataset.without([name])
    if (
        target.labels is not None
        or np.mean(as_numbers(dataset.features[name]) == target.values) > 0.5
    ):
        return False
    rows = thinned(rows, MOST_ROWS)
    learned = agreement(Probe(others, rows).guesses, truth_of(dataset, rows))
    return bool(learned < 3 / np.sqrt(len(rows)))


def _only_follows_trend(dataset: Dataset, rows: Rows, name: str) -> bool:
    """Whether a column says nothing of the target's steps, as with the time or the last value."""
    if dataset.times is None or dataset.target.labels is not None:
        return False
    latest = rows[-MOST_ROWS:]
    values, target = as_numbers(dataset.features[name].iloc[latest]), dataset.target.values[latest]
    steps = pd.DataFrame({"column": values, "target": target}).diff()
    is_smooth = steps.target.var() < np.var(target) / 2
    return bool(is_smooth and not abs(steps.corr("spearman").to_numpy()[0, 1]) > NEAR_SKILL)


def risen_skills(
    dataset: Dataset, rows: Rows, profile: Profile, *, is_whole: bool
) -> Iterator[Finding]:
    """Columns that tell far more of the target than they did, in rewritten or else in new rows."""
    noise = _skill_noise(rows)
    # Within a period, any column that tells the time would predict its neighbours.
    skills = column_skills if is_whole or dataset.times is None else monotone_skills
    for name, skill in skills(dataset, rows).items():
        if name not in profile.columns or (before := profile.columns[name].skill) is None:
            continue
        bar = before + (LEAST_SKILL_JUMP if is_whole else LEAST_SKILL_JUMP_IN_PERIOD)
        if skill > max(bar, before + noise) and (is_whole or before < LEAST_SKILL_JUMP):
            evidence = (
                f"the column {name!r} may leak {dataset.target.name!r}: by itself it has a skill "
                f"of {skill:.2f}, against {max(before, 0):.2f} so far"
            )
            # In new rows alone, it may have become what drives the target.
            yield (
                Finding("leak", name, evidence)
                if is_whole
                else Finding("column", name, evidence, rows)
            )


def _skill_noise(rows: Rows) -> float:
    return float(4 / np.sqrt(min(len(rows), MOST_SKILL_ROWS)))


def broken_ties(dataset: Dataset, rows: Rows, profile: Profile) -> Iterator[Finding]:
    """Columns of a whole table that look as they did, but no longer belong to their rows."""
    ties = rank_correlations(dataset.features.iloc[thinned(rows, MOST_TIED_ROWS)])
    skills, noise = column_skills(dataset, rows), _skill_noise(rows)
    for name, column in profile.columns.items():
        before, skill = column.skill or 0.0, skills.get(name, 1.0)
        if skill < min(before / 2, before - 1.5 * noise):
            evidence = (
                f"the column {name!r} no longer predicts {dataset.target.name!r}: its skill is "
                f"{max(skill, 0):.2f}, against {before:.2f} so far"
            )
            yield Finding("column", name, evidence)
        elif name in ties and column.partner in ties and column.weight >= LEAST_WEIGHT / len(ties):
            tie = ties[name][column.partner]
            has_dropped = abs(fisher(column.tie) - fisher(tie)) > 0.15 + noise
            if has_dropped and tie * column.tie < 0.4 * column.tie**2:
                evidence = (
                    f"the columns {name!r} and {column.partner!r} no longer go together: they "
                    f"correlate {tie:.2f}, against {column.tie:.2f} so far"
                )
                yield Finding("column", name, evidence)


def unusable_columns(rows: pd.DataFrame, inputs: Schema, profile: Profile | None) -> list[Finding]:
    """The inputs of a model that are gone from these rows, empty, or of another kind."""
    found = []
    for name, entry in inputs.items():
        how, usual = None, profile.columns.get(name) if profile else None
        if (present := find_column(name, rows.columns)) is None:
            how = "is gone"
        elif not rows[present].notna().any():
            is_often_empty = usual is not None and usual.usual_at(len(rows)).gaps > MOST_USUAL
            how = None if is_often_empty or len(rows) < LEAST_ROWS else "is empty"
        elif entry["kind"] != "text" and describe(rows[present])["kind"] != entry["kind"]:
            try:
                conform(rows, {name: entry})
            except ValueError as error:
                how = f"holds more than {entry['kind']}s ({str(error).partition(', ')[2][:-1]})"
        if how:
            found.append(Finding("missing_column", name, f"the column {name!r} {how}"))
    return found
