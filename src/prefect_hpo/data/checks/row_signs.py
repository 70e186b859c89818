"""Signs that a table has lost rows, or has them many times over."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from prefect_hpo.data.checks.findings import Finding
from prefect_hpo.data.checks.profile import (
    MOST_ROWS,
    Profile,
    as_numbers,
    effective_share,
    label_column,
)
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.known_rows import Changes, KnownRows, is_among
from prefect_hpo.data.splits import Rows, thinned

LEAST_KEPT = 0.8
LEAST_GONE = 0.01
LEAST_BIN_SHARE = 0.02
MOST_KEPT_OF_BIN = 0.65
LEAST_KEPT_EFFECTIVE = 0.25
LEAST_COPIES = 20
LEAST_COPIED_SHARE = 0.003
BEYOND_CHANCE_COPIES = 0.05


def lost_rows(
    dataset: Dataset, rows: Rows, then: KnownRows, changes: Changes, profile: Profile | None
) -> Iterator[Finding]:
    """Whether the table has shrunk, or has lost most rows of some kind."""
    gone = int(changes.gone.sum())
    # Copies that were taken out are a repair.
    if len(rows) < LEAST_KEPT * len(then) and len(rows) < LEAST_KEPT * len(
        pd.unique(then.features)
    ):
        evidence = f"the table has {len(rows):,} rows, and {gone:,} of the earlier ones are gone"
        yield Finding("lost_rows", None, evidence)
        return
    if profile is None or not LEAST_GONE <= gone / len(then) <= 0.5 or changes.lost_only_oldest:
        return
    sample = thinned(rows, MOST_ROWS)
    columns = {dataset.target.name: (label_column(dataset, sample), profile.target)}
    features = dataset.features.iloc[sample]
    columns |= {n: (features[n], each) for n, each in profile.columns.items() if n in features}
    for name, (values, column) in columns.items():
        before, now = np.array(column.shares), column.shares_of(as_numbers(values))
        noise = 4 * np.sqrt(before / len(sample))
        is_lost = (before >= LEAST_BIN_SHARE) & (
            now < np.minimum(MOST_KEPT_OF_BIN * before, before - noise)
        )
        # The gaps of a column that was filled in are no loss.
        if is_lost[:-1].any():
            was, left = before[:-1][is_lost[:-1]].sum(), now[:-1][is_lost[:-1]].sum()
            evidence = (
                f"{gone:,} earlier rows are gone, and not by chance: values of {name!r} that "
                f"{was:.0%} of the rows had are left in {left:.0%}"
            )
            yield Finding("lost_rows", name, evidence)
            return


def repeats(rows: Rows, then: KnownRows, now: KnownRows, changes: Changes) -> Iterator[Finding]:
    """Whether more of the new rows are copies than the earlier rows would lead one to expect."""
    if then.labelled is None or now.labelled is None or not changes.new.any():
        return
    new = now.labelled[changes.new]
    is_copy = is_among(new, now.labelled[~changes.new]) | pd.Series(new).duplicated().to_numpy()
    if is_copy.sum() < max(LEAST_COPIES, LEAST_COPIED_SHARE * len(rows)):
        return
    # Good and Turing: the next row is unseen as often as the earlier rows are single.
    usual = np.mean(pd.Series(then.labelled).duplicated(keep=False))
    expected = 1 - (1 - usual) ** max(len(rows) / len(then), 1)
    if is_copy.mean() > expected + BEYOND_CHANCE_COPIES + min(expected, 0.1) + 4 * np.sqrt(
        expected / len(new)
    ):
        evidence = (
            f"each is a copy of another row, which was true of {usual:.0%} of the earlier rows"
        )
        yield Finding("repeats", None, evidence, rows[changes.new][is_copy])


def lopsided_weights(dataset: Dataset, rows: Rows, profile: Profile | None) -> Iterator[Finding]:
    """Whether a few rows have come to outweigh the others."""
    if dataset.weights is None or profile is None or profile.effective_share is None:
        return
    now, before, weights = (
        effective_share(dataset.weights[rows]),
        profile.effective_share,
        dataset.weights[rows],
    )
    if now < LEAST_KEPT_EFFECTIVE * before:
        evidence = (
            f"the weights reach {weights.max():.6g}, so that the table counts for {now:.1%} of its "
            f"rows, against {before:.0%} so far"
        )
        yield Finding(
            "units", None, evidence, rows[weights > np.average(weights, weights=weights) / 2]
        )
