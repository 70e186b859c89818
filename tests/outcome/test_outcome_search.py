"""The search below the flow, on models whose best inputs are known."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial.distance import pdist

from benchmarks import outcome as benchmark
from prefect_hpo import InputError
from prefect_hpo.core.jobs import Job
from prefect_hpo.data.portable.columns import conform, learn
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.engine.kinds.outcome import make_work
from prefect_hpo.hpo_strategies.evolution.lineage import Lineage
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.outcome import load_outcome
from prefect_hpo.training.outcome.features import Features
from prefect_hpo.training.outcome.landscape import Landscape
from prefect_hpo.training.outcome.work import RealRows

RNG = np.random.default_rng(0)
SQUARE = pd.DataFrame(RNG.uniform(0, 10, (200, 2)), columns=["x", "y"])
MIXED = SQUARE.assign(
    n=RNG.integers(1, 9, 200),
    kind=RNG.choice(["a", "b", "=c"], 200),
    day=pd.date_range("2024-01-01", periods=200),
).mask(RNG.random((200, 5)) < 0.03)


class Formula:
    def __init__(self, function):
        self.function, self.batches = function, []

    def predict(self, rows):
        self.batches.append(len(rows))
        return self.function(rows)


def work_for(function, table, **options):
    defaults = {"evaluations": 1500, "islands": 1, "count": 1, "penalty": "none"}
    outcome = load_outcome("model", reference=table, **defaults | options).objective
    schema = {name: learn(column) for name, column in table.items()}
    features = Features(outcome, schema, conform(table, schema))
    landscape = Landscape(
        outcome, Predictor(schema, None, Formula(function)), features, LocalCode(".")
    )
    return make_work(outcome, landscape, Lineage.Options(population=20), seed=0)


def proposals_of(work):
    result, _ = work.run(Job(0, 0, {}), None)
    inputs, used = work.propose(result.details["optima"])
    assert used + result.measures["evaluations"] <= work.settings.evaluations
    numbers = list(range(1, len(work.features.real) + 1))
    return RealRows(work.landscape, numbers, None).beside(inputs)


def searched(function, table, **options):
    return proposals_of(work_for(function, table, **options))


def plane(rows):
    return 3 * rows.x + 2 * rows.y


def test_reaches_a_linear_programmes_optimum_in_batches():
    bounds = {"x": {"low": 0, "high": 4}, "y": {"low": 0, "high": 10}}
    work = work_for(plane, SQUARE, bounds=bounds, constraints=[{"sum": ["x", "y"], "high": 9}])
    (best,) = proposals_of(work)
    truth = linprog([-3, -2], [[1, 1]], [9], bounds=[(0, 4), (0, 10)])
    assert -truth.fun - 0.15 < best["value"] <= -truth.fun
    assert best["inputs"] == pytest.approx({"x": 4, "y": 5}, abs=0.1)
    assert len(work.landscape._predictor.estimator.batches) < 1500 / 20
    real = RealRows(work.landscape, list(range(200)), None).best()
    assert real["row"] == plane(SQUARE.query("x <= 4 and x + y <= 9")).idxmax()


def test_finds_the_four_minima_of_himmelblau():
    table = SQUARE - 5
    found = searched(
        lambda rows: benchmark.himmelblau(rows.x, rows.y),
        table,
        goal="minimize",
        count=4,
        evaluations=4500,
    )
    points = [list(each["inputs"].values()) for each in found]
    assert benchmark.optima_found(benchmark.himmelblau, points) == 4


def test_hits_a_value_with_inputs_that_lie_apart():
    found = searched(plane, SQUARE, goal=25, count=3, separation=0.8, evaluations=2400)
    inputs = pd.DataFrame([each["inputs"] for each in found])
    assert plane(inputs).tolist() == pytest.approx([25] * 3, abs=0.05)
    assert pdist(inputs / SQUARE.std()).min() / np.sqrt(2) > 0.75


def test_by_default_a_recipe_keeps_the_total_that_nobody_named():
    parts = np.random.default_rng(1).dirichlet([6] * 4, 300) * 100
    table = pd.DataFrame(
        parts + np.random.default_rng(2).normal(0, 1, parts.shape), columns=[*"abcd"]
    )
    totals = table.sum(axis=1)

    def strength(rows):
        return rows.to_numpy() @ [2, 1, 1, 0.5]

    (free,) = searched(strength, table)
    assert free["inputs"] == table.max().to_dict()
    assert free["strangeness"] > 5
    for each in searched(strength, table, penalty="near_data", count=2):
        assert totals.min() <= sum(each["inputs"].values()) <= totals.max()
        assert each["value"] > np.quantile(strength(table), 0.9)
        assert each["nearest"]["inputs"] == table.iloc[each["nearest"]["row"] - 1].to_dict()


def test_a_users_penalty_and_constraints_replace_the_default():
    (best,) = searched(
        plane,
        SQUARE,
        penalty=lambda rows: (rows.x - 2) ** 2,
        constraints=[lambda rows: rows.y < 6, lambda rows: rows.y - 7],
    )
    assert best["inputs"] == pytest.approx({"x": 3.5, "y": 6}, abs=0.25)
    assert best["penalty"] == pytest.approx((best["inputs"]["x"] - 2) ** 2)


def test_a_curve_is_the_trapezoid_rule_and_an_objective_may_be_anything():
    def growth(rows):
        return rows.x * rows.y**2

    curve = work_for(growth, SQUARE, curve={"over": "y", "low": 0, "high": 3, "points": 200})
    assert curve.landscape.known_values == pytest.approx(3 * SQUARE.x, rel=1e-4)
    assert curve.features.space.free == ["x"]
    own = work_for(growth, SQUARE, objective=lambda rows, predict: predict(rows.assign(y=2)) - 1)
    assert own.landscape.known_values == pytest.approx(4 * SQUARE.x - 1)


def test_frozen_whole_and_categorical_features():
    def score(rows):
        return rows.x - (rows.n - 4.4) ** 2 + rows.kind.map({"a": 0, "b": 9, "=c": 5}) - rows.y

    options = {"freeze": {"X": "2.5"}, "whole": "y", "bounds": {"kind": ["a", "=c"]}}
    (best,) = searched(score, MIXED, evaluations=900, **options)
    day = MIXED.day.max().isoformat()
    assert best["inputs"] == {"x": 2.5, "y": 1, "n": 4, "kind": "=c", "day": day}
    assert type(best["inputs"]["n"]) is int


def test_a_small_space_is_used_up_and_gives_what_it_has():
    found = searched(
        lambda rows: rows.kind.map({"a": 1, "b": 3, "=c": 2}),
        MIXED[["kind"]],
        count=5,
        penalty="near_data",
    )
    assert [each["inputs"]["kind"] for each in found] == ["b", "=c", "a"]


def test_an_island_that_cannot_meet_the_constraints_fails():
    work = work_for(plane, SQUARE, constraints=[{"sum": {"x": 1}, "low": 99}], evaluations=300)
    assert "No input met the constraints" in work.run(Job(0, 0, {}), None)[0].error


@settings(max_examples=6)
@given(st.floats(-20, 20), st.floats(0.01, 30), st.sampled_from(["maximize", "minimize", 0]))
def test_proposals_keep_to_any_bounds(low, width, goal):
    bounds = {"x": {"low": low, "high": low + width}}
    options = {"goal": goal, "penalty": "near_data", "count": 2, "evaluations": 600}
    found = searched(plane, SQUARE, bounds=bounds, **options)
    assert len(found) == 2
    assert all(low <= each["inputs"]["x"] <= low + width for each in found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": {"kinds": "a"}}, "Did you mean 'kind'"),
        ({"freeze": {"kind": "z"}}, "Unknown category"),
        ({"freeze": {"x": "many"}}, "not a number"),
        ({"freeze": {"x": 1}, "bounds": {"x": {"low": 0}}}, "only one"),
        ({"freeze": {"x": 1, "y": 1, "n": 1, "kind": "a"}}, "No feature is left"),
        ({"bounds": {"x": {"low": 50}}}, "Give both low and high"),
        ({"bounds": {"x": {"lo": 5}}}, "Did you mean 'low'"),
        ({"bounds": {"kind": {"low": 1}}}, "holds categories"),
        ({"bounds": {"n": {"low": 1.2, "high": 1.8}}}, "whole numbers"),
        ({"bounds": {"day": ["2024-01-01"]}}, "Dates are not searched"),
        ({"curve": {"over": "kind"}}, "is for numbers"),
        ({"curve": {"over": "x"}, "objective": "a:b"}, "either curve or objective"),
        ({"constraints": ["print(x) or x < 3"]}, "formulas are not run"),
        ({"constraints": [{"sum": ["x"]}]}, "a low, a high or both"),
        ({"penalty": "math:pi"}, "not a function"),
        ({"penalty": lambda rows: 1.0}, "one number for each"),
        ({"label": "Yes"}, "no classes"),
        ({"evaluations": 50}, "too few"),
        ({"strategy": "tpe"}, "Unknown key"),
    ],
)
def test_bad_input_is_refused_before_the_search(options, message):
    with pytest.raises(InputError, match=message):
        work_for(plane, MIXED, **options)


def test_a_worker_loads_the_work_without_mlflow_or_prefect():
    work = work_for(plane, SQUARE)
    work.landscape._predictor.estimator = None
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print(*sys.modules)"
    answer = subprocess.check_output([sys.executable, "-c", script], input=cloudpickle.dumps(work))
    assert {b"mlflow", b"prefect", b"pandas"} & set(answer.split()) == {b"pandas"}


def test_lineage_finds_twice_the_optima_of_differential_evolution():
    function = benchmark.ripples
    ours = benchmark.optima_found(function, benchmark.by_lineage(function, 0, 3000))
    theirs = benchmark.optima_found(function, benchmark.by_scipy(function, 0, 3000))
    assert ours >= 2 * theirs > 0
