from functools import cache

import numpy as np
import pandas as pd
import pytest
from gate_helpers import GOOD, WEAK, Entrant, sales
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import root_mean_squared_error

from benchmarks.gate import prepared
from prefect_hpo.registry.gate import decide
from prefect_hpo.registry.packaging import Lineage
from prefect_hpo.registry.pairing import pair_models, unseen_rows


@cache
def entrant(rows=500, model=GOOD, time=None):
    table = sales(rows).assign(t=np.arange(rows)) if time else sales(rows)
    return Entrant(table, model, time=time, drop=[time] if time else [])


def verdict(new, old, pinned=False, **settings):
    study = new.study.model_copy(update=settings)
    pair = old and (lambda: pair_models(new.scored.predictor, old.as_champion(), new.table))
    return decide(new.challenger, 2, study, pair, pinned=pinned)


def test_a_first_model_must_beat_a_dummy():
    assert verdict(entrant(), None).decision == "first"
    useless = verdict(Entrant(sales(), DummyRegressor()), None)
    assert useless.decision == "rejected"
    assert "dummy" in useless.reason


def test_a_clear_gain_is_better_unless_it_is_within_the_margin():
    new, old = entrant(), entrant(model=WEAK)
    better = verdict(new, old)
    x, y = sales()[["a", "b"]], sales().y
    model = Ridge(alpha=600).fit(x.iloc[old.split.search], y[old.split.search])
    error = root_mean_squared_error(y[new.split.holdout], model.predict(x.iloc[new.split.holdout]))
    assert (better.decision, better.champion_score) == ("better", pytest.approx(-error))
    assert "margin of 0.6" in verdict(new, old, margin=0.6).reason
    assert not verdict(new, old, margin=0.6).promotes


def test_an_equal_model_needs_new_rows():
    slightly_weak = entrant(model=Ridge(alpha=100))
    assert verdict(entrant(), entrant()).decision == "rejected"
    assert verdict(entrant(505), slightly_weak, margin=1).decision == "rejected"
    assert verdict(entrant(600), slightly_weak, margin=1).decision == "refreshed"


@pytest.mark.parametrize("time", [None, "t"])
def test_new_rows_do_not_excuse_a_worse_model(time):
    worse = verdict(entrant(600, WEAK, time), entrant(500, GOOD, time))
    assert worse.decision == "rejected"
    assert "That is worse" in worse.reason


def test_with_a_time_column_a_few_new_rows_refresh_the_model():
    old = entrant(600, time="t")
    assert "no clear gain" in verdict(old, old).reason
    slightly_weak = entrant(600, Ridge(alpha=100), "t")
    assert verdict(entrant(620, time="t"), slightly_weak, margin=1).decision == "refreshed"
    # The champion serves a fit on all of these rows, and can still be beaten on them.
    assert verdict(old, entrant(600, WEAK, "t")).decision == "better"


@pytest.mark.parametrize("hold", [{"pinned": True}, {"promote": "manual"}])
def test_a_person_who_decides_is_shown_the_comparison(hold):
    held = verdict(entrant(), entrant(model=WEAK), **hold)
    assert held.decision == "held"
    assert "The gain is clear" in held.reason
    assert held.reason.endswith("prefect-hpo promote gate 2")


SALES = sales()
CLASSES = SALES.assign(y=SALES.y > 0)
KINDS = pd.DataFrame({"a": np.arange(500) % 5, "y": np.arange(500) % 5 + SALES.a / 9})


@pytest.mark.parametrize(
    ("new", "old", "cause"),
    [
        ((SALES.rename(columns={"y": "z"}), {"target": "z"}), None, "predicts 'y', not 'z'"),
        ((CLASSES, {"model": LogisticRegression()}), None, "with numbers, and this version with 2"),
        ((SALES.assign(c=SALES.a**2), {}), None, "may not send yet: c"),
        ((SALES.drop(columns="b"), {}), None, "the champion needs: b"),
        ((SALES, {}), (SALES, {"holdout": 0.01}), "Wait for more rows"),
        ((KINDS, {}), (KINDS, {}), "set data.id"),
        (
            (CLASSES, {"model": LogisticRegression(), "metric": "neg_log_loss"}),
            (CLASSES, {"model": RidgeClassifier()}),
            "cannot be scored by neg_log_loss",
        ),
    ],
)
def test_without_a_fair_comparison_the_version_is_held(new, old, cause):
    champion = entrant() if old is None else Entrant(old[0], **old[1])
    held = verdict(Entrant(new[0], **new[1]), champion)
    assert held.decision == "held"
    assert cause in held.reason
    assert "prefect-hpo promote" in held.reason


def cases(start, stop):
    """`case` is the truth about which row is which. The study drops it, unless it is the id."""
    case = np.arange(start, stop)
    return pd.DataFrame(
        {"case": case, "a": np.sin(case), "kind": case % 3, "site": case // 6, "t": case // 2}
    ).assign(y=np.cos(case) > 0.5)


CHANGES = {
    "append": lambda rows, seed: pd.concat(
        [rows, cases(rows.case.max() + 1, rows.case.max() + 90)]
    ),
    "reorder": lambda rows, seed: rows.sample(frac=1, random_state=seed),
    "repeat": lambda rows, seed: pd.concat([rows, rows.sample(40, random_state=seed)]),
    "flood": lambda rows, seed: pd.concat([rows, *[rows.sample(2, random_state=seed)] * 15]),
    "correct": lambda rows, seed: rows.assign(y=rows.y ^ (rows.case % 7 == seed % 7)),
    "add column": lambda rows, seed: rows.assign(new=np.tan(rows.case + seed)),
    "slide": lambda rows, seed: rows[rows.case >= rows.case.min() + 40],
    "retype": lambda rows, seed: rows.assign(kind=rows.kind.astype(str)),
}
roles = st.fixed_dictionaries(
    {"holdout": st.sampled_from([0.1, 0.2, 0.4]), "seed": st.integers(0, 99)},
    optional={"id": st.just("case"), "group": st.just("site"), "time": st.just("t")},
)


@given(st.lists(st.sampled_from(sorted(CHANGES)), max_size=5), roles, roles, st.booleans())
def test_no_compared_row_was_trained_on_by_either_model(changes, before, after, trains_on_all):
    rows = cases(0, 400)
    old = prepared(rows, cv=2, drop=["case"], metric="accuracy", **before)
    # The fit that `refit: all` serves is never compared, but its lineage must be as sound.
    trained = old.rows.index if trains_on_all else old.folds.split.search
    for seed, change in enumerate(changes):
        rows = CHANGES[change](rows, seed)
    new = prepared(rows, cv=2, drop=["case"], metric="accuracy", **after)
    split = new.folds.split

    compared = new.rows.iloc[unseen_rows(new, Lineage.of(old, trained))]

    theirs, ours = old.rows.iloc[trained], new.rows.iloc[split.search]
    assert not set(compared.case) & {*theirs.case, *ours.case}
    if "group" in before or ("group" in after and "slide" not in changes):
        assert not set(compared.site) & set(theirs.site)
    if "time" in before and "time" in after:
        assert (compared.t > max(theirs.t.max(), ours.t.max())).all()
    if not {"group", "time"} & {*before, *after}:
        holdout = set(new.rows.case[split.holdout])
        assert set(compared.case) == holdout - {*theirs.case, *ours.case}
