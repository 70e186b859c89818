from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import churn_table
from scipy.stats import chatterjeexi
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris

from prefect_hpo.core.jobs import Result
from prefect_hpo.data.checks.skill import column_skills
from prefect_hpo.data.prepared import check_table, split_table
from prefect_hpo.report.cautions import (
    edge_cautions,
    failure_causes,
    failure_cautions,
    leak_cautions,
    optimism_cautions,
)
from prefect_hpo.study.loading import load_study

CUBE = {name: {"low": 0.0, "high": 1.0} for name in "abcd"}


def leaderboard_of(simulate, function, strategy="random", trials=80, space=CUBE, seed=0):
    rng = np.random.default_rng([seed, 99])

    def objective(job):
        loss = function(job.params, rng)
        return Result(loss, seconds=1, error="KeyError: 'Ada'\n\nframes" if loss is None else None)

    return simulate(strategy, trials, space, objective, seed).leaderboard


def test_a_best_value_at_the_edge_is_named_with_its_side(simulate):
    board = leaderboard_of(simulate, lambda p, rng: 3 * p["a"] + (p["b"] - 0.5) ** 2)

    (caution,) = edge_cautions(board)

    assert caution.startswith("The best a, ") and "bottom of its range (0 to 1)" in caution


def test_the_end_of_a_grid_is_an_edge_unless_an_estimator_allows_no_more(simulate):
    space = {"C": [0.1, 1.0, 10.0, 100.0], "leaf": [1, 5, 20], "kind": ["x", "y", "z"]}
    board = leaderboard_of(
        simulate, lambda p, rng: np.log(p["leaf"]) - np.log10(p["C"]), "grid", None, space
    )

    assert [caution.split(",")[0] for caution in edge_cautions(board)] == [
        "The best C",
        "The best leaf",
    ]
    board.header = board.header.model_copy(update={"kind": "table"})
    assert [caution.split(",")[0] for caution in edge_cautions(board)] == ["The best C"]


def test_idle_parameters_that_win_at_an_edge_by_chance_are_passed_over(simulate):
    searches = [
        leaderboard_of(simulate, lambda p, rng: abs(p["a"] - 0.5) + rng.normal(0, 0.05), seed=seed)
        for seed in range(30)
    ]

    near_an_edge = [s for s in searches if any(abs(v - 0.5) > 0.45 for v in s.best.params.values())]
    assert len(near_an_edge) >= 5
    assert sum(bool(edge_cautions(each)) for each in searches) <= 1


@pytest.mark.parametrize(
    ("fails", "limits"),
    [
        (lambda p: p["c"] > 0.8, ["c is 0.8"]),
        (lambda p: p["c"] > 0.6 and p["d"] < 0.4, ["c is 0.6", "or more", "d is 0.3", "or less"]),
        (lambda p: p["kind"] == "y", ["kind is y, against 0 of"]),
    ],
)
def test_a_failing_region_is_named(simulate, fails, limits):
    space = {**CUBE, "kind": ["x", "y", "z"]}
    board = leaderboard_of(simulate, lambda p, rng: None if fails(p) else 1.0, "random", 200, space)

    (caution,) = failure_cautions(board.ledger)

    assert all(limit in caution for limit in limits)
    assert caution.count(" is ") == sum(" is " in limit for limit in limits)
    assert "KeyError" in caution and "Ada" not in caution + str(failure_causes(board.ledger))


def test_scattered_failures_name_no_region(simulate):
    searches = [
        leaderboard_of(
            simulate, lambda p, rng, share=share: None if rng.random() < share else 1.0, seed=seed
        )
        for seed, share in product(range(15), (0.1, 0.4))
    ]

    assert sum(bool(failure_cautions(each.ledger)) for each in searches) <= 1


def checked(rows, target="target", **options):
    table = split_table(check_table(load_study(rows, name="leaks", target=target, **options), rows))
    return table.dataset, table.folds.split


@pytest.mark.parametrize(
    "leak",
    [
        lambda churned, rng: np.where(churned, "closed", rng.choice(["a", "b"], len(churned))),
        lambda churned, rng: np.where(churned, rng.random(len(churned)), np.nan),
        lambda churned, rng: churned * 10 + rng.normal(size=len(churned)),
    ],
    ids=["category", "gap", "number"],
)
def test_a_column_that_gives_the_target_away_is_named(leak):
    rows = churn_table()
    rows["status"] = leak(rows.churn == "Yes", np.random.default_rng(0))

    (caution,) = leak_cautions(*checked(rows, "churn"))

    assert caution.startswith("The column 'status' predicts 'churn'")


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer, load_diabetes])
def test_strong_but_honest_columns_are_passed_over(load):
    assert not leak_cautions(*checked(load(as_frame=True).frame))


def test_repeated_rows_and_groups_do_not_look_like_a_leak():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"height": rng.random(150), "target": rng.choice(["a", "b"], 150)})
    visits = people.loc[people.index.repeat(60)].reset_index(names="person")

    assert not leak_cautions(*checked(visits.drop(columns="person")))
    assert not leak_cautions(*checked(visits.assign(day=rng.random(9000)), group="person"))


def test_a_columns_skill_rises_with_chatterjees_coefficient():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"target": rng.normal(size=600)})
    for noise in (0.02, 0.3, 1.0, 50.0):
        rows[f"noise {noise}"] = rows.target + rng.normal(0, noise, 600)

    dataset, split = checked(rows)
    skills = column_skills(dataset, split.search)

    theirs = {name: chatterjeexi(rows[name], rows.target).statistic for name in skills}
    assert sorted(skills, key=skills.get) == sorted(theirs, key=theirs.get)
    assert skills["noise 0.02"] > 0.99 and abs(skills["noise 50.0"]) < 0.12


@pytest.mark.parametrize(
    ("searched", "interval", "is_said"),
    [
        (0.90, (0.76, 0.84), True),
        (0.845, (0.76, 0.84), False),
        (0.70, (0.76, 0.84), False),
        (0.805, (0.799, 0.801), False),
        (0.90, None, False),
    ],
)
def test_optimism_must_be_beyond_noise_and_matter(searched, interval, is_said):
    assert bool(optimism_cautions(searched, 0.8, interval, dummy=0.5)) is is_said
