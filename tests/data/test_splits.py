import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.dataset import Needs, build_dataset
from prefect_hpo.data.identity import identities
from prefect_hpo.data.splits import MOST_TIME_HOLDOUT_ROWS, Folds, split_rows
from prefect_hpo.study.loading import load_study

seeds = st.integers(0, 10**6)


def table(rows, seed=0, **columns):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(size=rows), "y": rng.integers(2, size=rows), **columns})


def cut(rows, **settings):
    study = load_study(rows, name="splits", target="y", **settings)
    dataset = build_dataset(rows, rows, study.data, [], {}, Needs())
    split = split_rows(dataset, identities(rows, list(dataset.schema)), study)
    return split, Folds(dataset, split, study.cv, study.seed)


def sides(rows, split, folds):
    """The trained and the scored rows of the holdout, of each fold, and of a repeat's folds."""
    pairs = [(split.search, split.holdout), *(folds[n] for n in range(2 * folds.count))]
    assert all(np.isin([*a, *b], split.search).all() for a, b in pairs[1:])
    return [(rows.iloc[trained], rows.iloc[scored]) for trained, scored in pairs]


def test_folds_share_out_the_search_rows_and_keep_the_classes_in_proportion():
    rows = table(3000, y=np.repeat([0, 1, 2], [2400, 450, 150]))
    split, folds = cut(rows)
    assert sorted([*split.search, *split.holdout]) == list(range(3000))
    assert sorted(np.concatenate([scored for _, scored in folds])) == list(split.search)
    assert len(split.holdout) == pytest.approx(600, rel=0.1)
    counts = np.array([np.bincount(rows.y[scored]) for _, scored in folds])
    assert np.ptp(counts, axis=0).max() <= 1


@given(seeds)
def test_a_row_keeps_its_side_through_growth_order_labels_and_seed(seed):
    grown = table(900, seed)
    old = grown[:600]
    grown = grown.assign(y=grown.y.sample(frac=1, random_state=seed).to_numpy())
    grown = grown.sample(frac=1, random_state=seed).reset_index(drop=True)
    before, after = cut(old)[0], cut(grown, seed=seed)[0]
    assert set(old.x[before.holdout]) == set(grown.x[after.holdout]) & set(old.x)


@given(seeds, st.integers(3, 12))
def test_a_rare_class_is_on_both_sides_and_in_all_training(seed, rare):
    rows = table(200, seed, y=np.arange(200) < rare)
    split, folds = cut(rows)
    assert 1 <= rows.y[split.holdout].sum() <= rare / 2
    assert all(trained.y.any() for trained, _ in sides(rows, split, folds))


def test_repeats_of_a_row_stay_together():
    rows = pd.concat([table(200)] * 3, ignore_index=True)
    for trained, scored in sides(rows, *cut(rows)):
        assert not set(trained.x) & set(scored.x)


def test_few_distinct_rows_are_on_every_side():
    rows = table(1200, x=np.arange(1200) % 4)
    split, folds = cut(rows)
    assert len(split.holdout) == pytest.approx(240, rel=0.2)
    for trained, scored in sides(rows, split, folds):
        assert set(trained.x) == set(scored.x) == {0, 1, 2, 3}


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_group_stays_on_one_side_as_it_grows(task):
    rows = table(1000, site=np.random.default_rng(0).integers(100, size=1000))
    split, folds = cut(rows, group="site", task=task)
    for trained, scored in sides(rows, split, folds):
        assert len(scored) and not set(trained.site) & set(scored.site)
    early = cut(rows[:600], group="site", task=task)[0]
    assert set(rows.site[early.holdout]) == set(rows.site[split.holdout]) & set(rows.site[:600])


@given(seeds, st.integers(0, 3))
def test_time_never_runs_backwards_and_ties_stay_together(seed, gap):
    rows = table(400, seed, t=np.random.default_rng(seed).integers(60, size=400))
    split, folds = cut(rows, time="t", gap=gap, cv=3, task="regression")
    assert len(split.holdout) == pytest.approx(80, abs=10)
    assert set(split.holdout) == set(np.flatnonzero(rows.t >= rows.t[split.holdout].min()))
    for trained, scored in sides(rows, split, folds):
        assert trained.t.max() + gap < scored.t.min()


def test_a_span_and_a_gap_are_measured_in_time():
    rows = table(200, t=pd.date_range("2024-01-01", periods=200))
    split, _ = cut(rows, time="t", holdout="30d", gap="7d")
    assert list(split.holdout) == list(range(170, 200))
    assert list(split.search) == list(range(163))


def test_a_time_holdout_is_capped_and_not_swollen_by_a_large_tie():
    long = table(60_000, t=np.arange(60_000))
    assert len(cut(long, time="t")[0].holdout) == MOST_TIME_HOLDOUT_ROWS
    tied = table(1000, t=np.repeat(range(7), [50, 50, 50, 50, 50, 560, 190]))
    assert len(cut(tied, time="t", cv=3)[0].holdout) == 190


def test_groups_and_time_hold_at_once():
    rows = table(600, t=np.arange(600), visit=np.arange(600) // 7)
    for trained, scored in sides(rows, *cut(rows, time="t", group="visit")):
        assert trained.t.max() < scored.t.min()
        assert not set(trained.visit) & set(scored.visit)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "few"}, "Too few groups"),
        ({"time": "few"}, "Too few distinct times"),
        ({"time": "t", "group": "few"}, "remove data.group"),
        ({"time": "t", "holdout": "30d"}, "holdout must be a share"),
        ({"time": "t", "gap": "1d"}, "data.gap must be a plain number"),
    ],
)
def test_an_impossible_split_is_refused_with_a_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        cut(table(100, t=np.arange(100), few=np.arange(100) % 3), **settings)
