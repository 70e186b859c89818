"""Puts the signs together: which rows have changed since a version, and whether they are sound."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from prefect_hpo.data.checks.baseline import Baseline
from prefect_hpo.data.checks.column_signs import (
    NEWEST,
    PERIOD,
    WHOLE_TABLE,
    broken_ties,
    certain_leaks,
    column_breaks,
    risen_skills,
    unusual_looks,
)
from prefect_hpo.data.checks.findings import Finding
from prefect_hpo.data.checks.label_signs import BEYOND_CHANCE, SoundLabels, fisher
from prefect_hpo.data.checks.probe import agreement, truth_of
from prefect_hpo.data.checks.profile import MOST_ROWS, Profile, label_column
from prefect_hpo.data.checks.row_signs import lopsided_weights, lost_rows, repeats
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.known_rows import Changes, KnownRows, Mask
from prefect_hpo.data.splits import Rows, thinned

LEAST_SOUND_ROWS = 60
LEAST_SOUND_SHARE = 0.05
NEWEST_SHARE = 0.2
# A first model that is held leaves none to serve, so its signs must be plainer.
FIRST_MARGIN = 1.7
MOST_GUESSED_ROWS = 4000
LEAST_REWRITTEN = 0.03
LEAST_PROBE_AGREEMENT = 0.3
LEAST_LOST_AGREEMENT = 0.2


def examine_first(dataset: Dataset, rows: Rows) -> list[Finding]:
    """The signs in a table that has no earlier one. `rows` are in the order of their arrival."""
    return _distinct([*certain_leaks(dataset, rows), *_newest_breaks(dataset, rows)])


def examine(dataset: Dataset, rows: Rows, now: KnownRows, then: Baseline) -> list[Finding]:
    """The signs in what has changed since a version. `now` has the hashes of `rows`."""
    changes, profile = Changes.between(then.known, now), then.profile
    found = list(lopsided_weights(dataset, rows, profile))
    if not (changes.changed.any() or changes.gone.any()):
        return found
    found += [
        *lost_rows(dataset, rows, then.known, changes, profile),
        *repeats(rows, then.known, now, changes),
    ]
    sound, new = rows[~changes.changed], rows[changes.new]
    slides = changes.lost_only_oldest and not changes.gone.all()
    replaced = 0 if slides else min(changes.gone.sum(), len(new))
    rewritten = (replaced + changes.corrected.sum()) / len(then.known)
    # Where most rows were rewritten, those that are left are no fair sample.
    has_yardstick = rewritten < 0.5 and len(sound) >= max(
        LEAST_SOUND_ROWS, LEAST_SOUND_SHARE * len(rows)
    )
    if profile is not None and replaced >= LEAST_REWRITTEN * len(then.known):
        found += certain_leaks(dataset, rows, profile)
        found += risen_skills(dataset, rows, profile, is_whole=True)
    if rewritten >= LEAST_REWRITTEN or not has_yardstick:
        found += _rewritten_breaks(dataset, rows, then)
    if not has_yardstick:
        return _distinct([*found, *_newest_breaks(dataset, rows, then.until)])
    labels = SoundLabels(dataset, thinned(sound, MOST_ROWS))
    if changes.corrected.any():
        found += _correction_breaks(dataset, rows, changes.corrected, changes.changed, labels)
    if len(new):
        found += _new_row_breaks(dataset, sound, new, labels, profile)
        if profile is not None and profile.agreement < LEAST_PROBE_AGREEMENT:
            found += _champion_collapse(dataset, new, then)
    return _distinct(found)


def _new_row_breaks(
    dataset: Dataset, sound: Rows, new: Rows, labels: SoundLabels, profile: Profile | None
) -> Iterator[Finding]:
    profile = profile or Profile.of(dataset, sound, labels)
    yield from column_breaks(dataset.features, new, profile)
    yield from certain_leaks(dataset, new, profile)
    yield from risen_skills(dataset, new, profile, is_whole=False)
    yield from _label_breaks(dataset, sound, new, labels)


def _label_breaks(
    dataset: Dataset, sound: Rows, new: Rows, labels: SoundLabels
) -> Iterator[Finding]:
    """A large table is checked twice: thinned evenly, and its newest rows in full."""
    stride = len(sound) / len(labels.rows)
    sample = thinned(new, max(min(round(len(new) / stride), MOST_ROWS), 1))
    found = list(labels.outliers(new))
    for each in labels.breaks_in(sample):
        # It holds for the rows between the sampled ones too.
        first, last = np.flatnonzero(np.isin(new, each.rows))[[0, -1]]
        reaches_end = each.rows[-1] == sample[-1]
        found.append(replace(each, rows=new[first : None if reaches_end else last + 1]))
    if found:
        yield from found
    elif len(sample) < len(new) / 2:
        count = min(len(new), MOST_ROWS // 6)
        before = np.concatenate([sound, new[:-count]])[-MOST_ROWS:]
        yield from SoundLabels(dataset, before, labels.margin).breaks_in(new[-count:])


def _newest_breaks(dataset: Dataset, rows: Rows, until: float | None = None) -> Iterator[Finding]:
    """Checks the newest rows by the others, where no earlier table says which are sound."""
    count = round(NEWEST_SHARE * len(rows))
    if dataset.times is None:
        return
    if until is not None:
        count = min(int(np.sum(dataset.times[rows] > until)), len(rows) // 2)
    if count and len(rows) - count >= LEAST_SOUND_ROWS:
        sound, new = rows[:-count], rows[-count:]
        labels = SoundLabels(dataset, thinned(sound, MOST_ROWS), 1.0 if until else FIRST_MARGIN)
        breaks = column_breaks(dataset.features, new, Profile.of(dataset, sound, labels), NEWEST)
        yield from (each for each in breaks if each.sign != "strays")
        yield from _label_breaks(dataset, sound, new, labels)


def _correction_breaks(
    dataset: Dataset, rows: Rows, corrected: Mask, changed: Mask, labels: SoundLabels
) -> Iterator[Finding]:
    places = np.flatnonzero(corrected)
    yield from labels.outliers(rows[places])
    yield from labels.bad_corrections(thinned(rows[places], MOST_ROWS), corrected.mean())
    # A broken period harms more than its share of the rows says, most of all the newest.
    first, last = places[0], places[-1] + 1
    if dataset.times is not None and last - first <= len(rows) / 4:
        outside = np.delete(rows, slice(first, last))[~np.delete(changed, slice(first, last))]
        if len(outside) >= LEAST_SOUND_ROWS:
            labels = SoundLabels(dataset, thinned(outside, MOST_ROWS))
            yield from _label_breaks(dataset, outside, rows[first:last], labels)


def _rewritten_breaks(dataset: Dataset, rows: Rows, then: Baseline) -> Iterator[Finding]:
    """Checks a table whose rows cannot be matched, by its profile and by the version's answers."""
    profile, fit = then.profile, then.fit
    if profile is None or fit is None:
        return
    old = rows
    if dataset.times is not None and then.until is not None:
        old = rows[dataset.times[rows] <= then.until]
    if len(old) < max(len(rows) / 4, 1):
        yield from column_breaks(dataset.features, rows, profile)
        yield from _champion_collapse(dataset, rows, then)
    else:
        labels = SoundLabels(dataset, thinned(old, MOST_ROWS))
        # A column also matters if it has come to, as one does that leaks.
        weighted = profile.weighted_at_least(labels.probe.weights())
        yield from column_breaks(dataset.features, old, weighted, WHOLE_TABLE)
        yield from broken_ties(dataset, old, weighted)
        yield from _lost_learnability(labels, profile)
        sample = thinned(old, MOST_GUESSED_ROWS)
        guesses = then.guess(sample)
        if guesses is not None and (how := fit.misfit(guesses, truth_of(dataset, sample))):
            evidence = (
                f"rows were rewritten or replaced, and version {then.version} does not fit them"
            )
            yield Finding("labels", dataset.target.name, f"{evidence}: {how}")
    name, target = dataset.target.name, label_column(dataset, thinned(rows, MOST_ROWS))
    if how := unusual_looks(
        target, profile.target, len(rows), WHOLE_TABLE if old is rows else PERIOD
    ):
        yield Finding("labels", name, f"the target {name!r} {how}")


def _lost_learnability(labels: SoundLabels, profile: Profile) -> Iterator[Finding]:
    name = labels.dataset.target.name
    now, before = agreement(labels.probe.guesses, labels.truth), profile.agreement
    bar = max(BEYOND_CHANCE / np.sqrt(len(labels.rows)), LEAST_LOST_AGREEMENT * fisher(before))
    if fisher(before) - fisher(now) > bar:
        evidence = (
            f"rows were rewritten or replaced, and {name!r} is now harder to learn: it correlates "
            f"{now:.2f} with predictions, against {before:.2f} before"
        )
        yield Finding("labels", name, evidence)


def _champion_collapse(dataset: Dataset, rows: Rows, then: Baseline) -> Iterator[Finding]:
    sample, name = thinned(rows, MOST_GUESSED_ROWS), dataset.target.name
    guesses = then.guess(sample)
    if (
        then.fit
        and guesses is not None
        and (how := then.fit.collapse(guesses, truth_of(dataset, sample)))
    ):
        evidence = f"the labels in {name!r} no longer follow version {then.version}: {how}"
        yield Finding("labels", name, evidence, rows)


def _distinct(findings: list[Finding]) -> list[Finding]:
    """The plainest finding for each column and sign."""
    kept: list[Finding] = []
    for each in findings:
        alike = (other for other in kept if other.column == each.column)
        if all(other.sign != each.sign for other in alike):
            kept.append(each)
    return kept
