"""A sample of the simulations in benchmarks/gate.py, and the intervals against closed forms."""

import numpy as np
import pandas as pd
import pytest
from gate_helpers import Entrant, sales
from scipy import stats
from sklearn.linear_model import LogisticRegression

from benchmarks import gate


def test_an_equal_challenger_is_rarely_called_better():
    decisions = [gate.retune(each, "equal", n, 750) for each in gate.STRUCTURES for n in range(20)]
    assert "held" not in decisions
    assert decisions.count("better") <= 0.05 * len(decisions)
    assert decisions[-20:].count("refreshed") > 12, "with time, a loss within noise refreshes"


@pytest.mark.parametrize("structure", gate.STRUCTURES)
def test_a_clear_gain_is_promoted(structure):
    assert {gate.retune(structure, "19% better", n) for n in range(3)} <= {"better", "refreshed"}


@pytest.mark.parametrize("metric", gate.METRICS)
def test_shuffled_labels_are_not_promoted(metric):
    assert not any(gate.passes_with_shuffled_labels(metric, seed, trials=2) for seed in range(3))


def test_small_real_tables_get_a_champion():
    for name, rows, settings in gate.bundled_tables():
        if name != "digits":
            assert gate.searched(gate.prepared(rows, **settings), 1).beats_dummy, name


def test_the_interval_of_a_mean_is_students():
    entrant = Entrant(sales(2000), metric="neg_mean_absolute_error")
    rows = entrant.split.holdout
    predicted = entrant.table.metric.predictions(entrant.scored.predictor, rows).respond("predict")
    scores = -np.abs(predicted - sales(2000).y[rows])
    exact = stats.t.interval(0.95, len(rows) - 1, scores.mean(), stats.sem(scores))
    assert entrant.challenger.holdout.interval() == pytest.approx(
        exact, abs=0.5 * stats.sem(scores)
    )


def test_copies_within_a_group_do_not_narrow_the_interval():
    rows = sales(300).assign(site=range(300))
    once, tenfold = (
        np.ptp(Entrant(pd.concat([rows] * copies), group="site").challenger.holdout.interval())
        for copies in (1, 10)
    )
    assert tenfold == pytest.approx(once, rel=0.01)


def test_a_holdout_of_one_month_or_two_groups_can_still_give_a_champion():
    rows = sales().assign(part=np.arange(500) // 50)
    for settings in ({"time": "part", "holdout": 0.1}, {"group": "part"}):
        assert gate.searched(gate.prepared(rows, **settings), 1).beats_dummy


def test_one_lucky_positive_proves_nothing():
    rows = sales(300).assign(y=False)
    held = Entrant(sales(300)).split.holdout
    rows.loc[[rows.a[held].idxmax(), *rows.a.drop(held).nlargest(4).index], "y"] = True
    challenger = Entrant(rows, LogisticRegression()).challenger
    assert challenger.holdout.value > 0.95
    assert not challenger.beats_dummy
