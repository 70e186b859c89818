"""Accidents, repairs and real change, judged by the served model on rows that came later."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.tree import DecisionTreeRegressor

from benchmarks.accident_kinds import IN_ROWS, IN_TABLE, Night
from benchmarks.retuning import Retunes
from prefect_hpo.registry.watching import check_health

pytestmark = pytest.mark.usefixtures("shared_home")
FIRST, STEP, NOISE = 1000, 200, 5
ORDERS = pytest.mark.parametrize("time", [None, "hour"])


def demand(nights, time=None, seed=0):
    """Any two of these tables start with the same rows."""
    a, b, c, d, noise = np.random.default_rng(seed).normal(size=(FIRST + nights * STEP, 5)).T
    table = pd.DataFrame({"a": a, "b": b, "c": c, "shop": np.where(d > 0, "north", "south")})
    table["y"] = 100 + 20 * a + 10 * b + 15 * (d > 0) + NOISE * noise
    return (
        table.assign(hour=pd.date_range("2024-01-01", periods=len(a), freq="h")) if time else table
    )


def study(time=None, **settings):
    given = {"target": "y", "time": time, "model": "linear", "trials": 1, "cv": 2}
    return Retunes(given | settings)


@cache
def crowned(time=None):
    state = study(time).after(demand(0, time))
    assert state.verdict.decision == "first"
    return state


def served_error(state, table):
    later = table.tail(2 * STEP)
    return root_mean_squared_error(later.y, state.respond("predict", later))


def changed(table, change, start=FIRST, stop=None, name="y"):
    table = table.copy()
    table.loc[table.index[start:stop], name] = change(table[name][start:stop])
    return table


@ORDERS
@pytest.mark.parametrize("kind", [*IN_ROWS, *IN_TABLE])
def test_no_accident_reaches_the_served_model(kind, time):
    table, rng = demand(1, time), np.random.default_rng(1)
    for start in (FIRST, 0) if kind in IN_ROWS else (0,):
        night = Night(table, "y", ["a", "b", "shop", "c"], table.index[start:].values, False, rng)
        if (broken := (IN_ROWS | IN_TABLE)[kind](night)) is None:
            pytest.skip("It is for classes.")
        broken = broken.reset_index(drop=True)
        if broken.y.nunique() == 1 or kind == "column as text":
            assert crowned(time).after(broken).verdict.decision == "held"
        elif not crowned(time).plan(broken).review.findings:
            assert served_error(crowned(time).after(broken), demand(4, time)) < 1.1 * NOISE


@ORDERS
@pytest.mark.parametrize("seed", range(3))
def test_clean_retunes_are_served(time, seed):
    state = study(time)
    for night in range(3):
        state = state.after(demand(night, time, seed).tail(FIRST + 100))
        assert state.verdict.promotes, state.verdict.reason
        assert len(state.champion.served.lineage.identities) == min(FIRST + night * STEP, 1100)


@ORDERS
def test_a_hold_names_its_rows_and_a_repair_is_promoted(time):
    held = crowned(time).after(changed(demand(1, time), lambda y: 0, FIRST + 150))
    assert (held.verdict.decision, held.champion.version) == ("held", 1)
    assert "rows 1,151 to 1,200" in held.verdict.reason
    assert "'y' is always 0" in held.verdict.reason
    assert held.history[0].ledger.end_reason == "held"
    assert held.after(demand(1, time)).verdict.promotes


@ORDERS
def test_an_accident_that_ends_unrepaired_is_left_out_until_it_is_corrected(time):
    def table(night):
        return changed(demand(night, time), lambda y: 0, FIRST + 100, FIRST + STEP)

    state = crowned(time).after(table(1))
    for night in (2, 3):
        state = state.after(table(night))
        assert state.verdict.promotes
        assert state.review.left_out.tolist() == list(range(FIRST + 100, FIRST + STEP))
        assert served_error(state, demand(6, time)) < 1.1 * NOISE
    assert not len(state.after(demand(3, time)).review.left_out)


@ORDERS
@pytest.mark.parametrize("shift", [lambda y: y + 60, lambda y: 200 - y, lambda y: 1.6 * y])
def test_a_lasting_shift_is_accepted_at_the_second_retune(time, shift):
    state = crowned(time).after(changed(demand(1, time), shift))
    assert state.verdict.decision == "held"
    state = state.after(changed(demand(2, time), shift))
    assert state.verdict.promotes
    assert state.review.outlasted
    future = changed(demand(4, time), shift)
    assert served_error(state, future) < 0.85 * served_error(crowned(time), future)


def test_a_few_wild_values_are_left_out_without_a_hold():
    state = crowned().after(changed(demand(1), lambda a: -9999.0, -3, name="a"))
    assert (state.verdict.promotes, len(state.review.left_out)) == (True, 3)
    assert served_error(state, demand(4)) < 1.1 * NOISE


def test_a_few_rows_a_night_add_up_to_a_verdict():
    state, decisions = crowned("hour"), []
    for rows in range(FIRST + 60, FIRST + 101, 10):
        state = state.after(changed(demand(1, "hour").head(rows), lambda y: y + 60))
        decisions.append(state.verdict.promotes)
    assert decisions[:4] == [False, False, False, True]


@pytest.mark.parametrize("change", [lambda y: 0, lambda y: 100 * y, lambda y: y.values[::-1]])
def test_an_accident_does_not_become_true_by_lasting(change):
    state = crowned("hour")
    for night in (1, 2, 3):
        state = state.after(changed(demand(night, "hour"), change))
        assert state.verdict.decision == "held"


def test_a_repair_is_promoted_after_a_person_accepted_the_accident():
    poisoned = crowned().after(changed(demand(1), lambda a: 1000 * a, 0, name="a")).promoted()
    assert served_error(poisoned, demand(4)) > 3 * NOISE
    assert served_error(poisoned.after(demand(2)), demand(4)) < 1.1 * NOISE


def test_a_rewritten_past_is_accepted_late_and_its_repair_at_once():
    state, decisions = crowned(), []
    for night in range(1, 6):
        state = state.after(changed(demand(night), lambda a: 1000 * a, 0, name="a"))
        decisions.append(state.verdict.promotes)
    assert decisions == [False, False, False, True, True]
    assert served_error(state.after(demand(6)), demand(8)) < 1.1 * NOISE


def test_a_hold_names_where_a_break_begins():
    broken = changed(demand(3), lambda y: y.values[::-1], FIRST + 170)
    doubted = crowned().plan(broken).review.doubted
    assert (doubted.min(), doubted.max()) == (pytest.approx(FIRST + 170, abs=5), len(broken) - 1)


def test_a_first_leak_stays_held_when_other_findings_pass():
    def table(night):
        return changed(demand(night, "hour"), lambda y: 0, FIRST - 40, FIRST).assign(
            b=lambda t: t.y
        )

    assert "gives 'y' away" in study("hour").after(table(0)).after(table(1)).verdict.reason


def test_the_last_value_of_a_random_walk_is_no_leak():
    walk = pd.Series(np.random.default_rng(0).normal(0.5, 1, 3000).cumsum())
    table = pd.DataFrame({"t": walk.index, "last": walk.shift(), "y": walk})[1:]
    assert not [each for each in study("t").plan(table).review.signs if each == "leak"]


def test_a_few_huge_weights_are_held():
    state = study(weight="w").after(demand(0).assign(w=1.0))
    assert not state.plan(demand(1).assign(w=1.0)).review.findings
    heavy = changed(demand(1).assign(w=1.0), lambda w: 1e5, -10, name="w")
    assert "In rows 1,191 to 1,200, the weights" in state.after(heavy).verdict.reason


def test_new_rows_are_found_despite_a_mistyped_date_or_equal_features():
    def mistyped(night):
        return changed(demand(night, "hour"), lambda _: pd.Timestamp("2099"), 5, 6, "hour")

    def coarse(night):
        return demand(night).round().drop(columns="c")

    for table, time in {mistyped: "hour", coarse: None}.items():
        state = study(time).after(table(0)).promoted()
        assert check_health(state.champion, table(1)).rows == STEP


def test_a_new_class_degrades_the_champion():
    classes = demand(1).assign(y=lambda t: np.where(t.y > 105, "high", "low"))
    champion = study().after(classes.head(FIRST)).champion
    assert check_health(champion, changed(classes, lambda y: "odd", -1)).state == "sound"
    assert "such as 'odd'" in check_health(champion, changed(classes, lambda y: "odd", -30)).reason


def test_a_first_search_holds_broken_newest_rows_and_a_leak():
    table = demand(0, "hour")
    assert "always 0" in study("hour").after(changed(table, lambda y: 0, -40)).verdict.reason
    leaking = study().after(demand(0).assign(billed=lambda t: 1.19 * t.y))
    assert leaking.verdict.decision == "held"
    assert "'billed' gives 'y' away" in leaking.verdict.reason


def test_a_formula_of_the_only_telling_column_is_served_and_a_copy_is_not():
    price, other = np.random.default_rng(0).uniform(1, 99, (2, 300))
    table = pd.DataFrame({"price": price, "other": other})
    assert study().after(table.assign(y=1.19 * price)).verdict.decision == "first"
    assert study().after(table.assign(y=price)).verdict.decision == "held"


def test_dropping_a_column_that_has_begun_to_leak_ends_the_hold():
    leaking = demand(1).assign(b=lambda t: t.y)
    held = crowned().after(leaking)
    assert held.verdict.decision == "held"
    assert held.after(leaking, drop=["b"]).verdict.promotes


def test_rows_that_never_get_a_label_are_no_drift():
    def table(night):
        rows = demand(night)
        return rows.assign(y=rows.y.mask((rows.a > 1) & (rows.index < FIRST)))

    assert study().after(table(0)).plan(table(0)).review.health.unlabelled == 0


def test_corrected_labels_are_news():
    noisy = changed(demand(0), lambda y: y + 8, 0, 10)
    assert "10 corrected labels" in study().after(noisy).after(demand(0)).verdict.reason
    assert crowned().after(demand(0).sample(frac=1, random_state=0)).verdict.decision == "rejected"


@ORDERS
def test_the_better_recipe_is_served_on_all_rows(time):
    table = demand(2)
    given = table.assign(hour=table.index) if time else table
    first = study(time, model=Ridge(), drop=[time] if time else []).after(given.head(FIRST))
    state = first.after(given, model=DecisionTreeRegressor(max_depth=2))
    assert (state.verdict.decision, state.verdict.keeps_recipe) == ("refreshed", True)
    x = pd.get_dummies(table.drop(columns="y"))
    assert state.respond("predict", table) == pytest.approx(Ridge().fit(x, table.y).predict(x))


def test_a_recomputed_feature_neither_holds_nor_flatters():
    def table(night):
        rows = demand(night)
        return rows.assign(days=rows.index * 7 % 1000 + 30 * night)

    assert study().after(table(0)).after(table(1)).verdict.decision == "refreshed"


def test_a_sliding_window_and_drift_bring_a_full_search():
    state, endings = study(strategy="random", trials=6), []
    for night in range(7):
        state = state.after(demand(night).tail(FIRST))
        endings.append(state.history[0].ledger.end_reason)
    assert endings == ["trials", *["settled"] * 5, "trials"]
    assert state.plan(demand(7).tail(FIRST)).limits.settling
    drifted = changed(demand(7), lambda y: 115 + 1.4 * (y - 115), -STEP).tail(FIRST)
    assert state.plan(drifted).limits.settling is None


class Brittle(Ridge):
    def fit(self, x, y):
        return super().fit(x, y * (len(y) < FIRST))


def test_a_final_fit_that_goes_wrong_is_not_served():
    state = study(model=Brittle()).after(demand(0))
    assert served_error(state, demand(4)) < 1.1 * NOISE
