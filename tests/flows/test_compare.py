import pytest

from prefect_hpo import InputError, compare
from prefect_hpo.report.comparison import Comparison, StrategyRun

LINE = {"x": {"low": -5.0, "high": 5.0}}


def bowl(params):
    return (params["x"] - 1) ** 2


def test_strategies_meet_at_equal_budget_and_leave_a_table_and_a_plot(name, client):
    rivals = [{"name": "grid", "points": 2}, "tpe"]
    result = compare(bowl, rivals, seeds=2, space=LINE, name=name, trials=15, workers=1)

    winner, loser = result.table()
    assert (winner["strategy"], winner["trials"]) == ("tpe", 15)
    assert (loser["strategy"], loser["score"]) == ("grid (points=2)", bowl({"x": 5}))
    assert [run.seed for run in result.runs] == [0, 0, 1, 1]
    assert {each.path for each in client.list_artifacts(result.run_id)} == {
        "comparison.json",
        "comparison.png",
    }
    assert client.get_experiment_by_name(name) is None


def test_a_strategy_that_does_not_fit_is_refused_before_any_search(name, client):
    with pytest.raises(InputError, match="pbt needs"):
        compare(bowl, ["random", "pbt"], space=LINE, name=name)

    assert client.get_experiment_by_name(f"{name}-compare") is None


def test_time_to_par_is_when_the_worst_final_score_was_reached():
    quick = StrategyRun("quick", 0, "", 3, 9.0, [(1.0, -0.5), (2.0, -0.8), (9.0, -0.9)], None)
    slow = StrategyRun("slow", 0, "", 2, 8.0, [(3.0, -0.1), (8.0, -0.7)], None)

    table = Comparison("study", "accuracy", -1, [slow, quick]).table()
    assert [(r["strategy"], r["score"], r["seconds_to_par"]) for r in table] == [
        ("quick", 0.9, 2.0),
        ("slow", 0.7, 8.0),
    ]
