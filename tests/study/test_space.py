import numpy as np
import optuna.distributions as od
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from prefect_hpo import InputError
from prefect_hpo.core.space import params_key
from prefect_hpo.study.space_spec import parse_space

MIXED = parse_space(
    {
        "degree": {"low": 2, "high": 5, "when": {"kernel": "poly"}},
        "kernel": ["rbf", "poly", None],
        "C": {"low": 1e-3, "high": 1e3, "log": True},
        "leaves": {"low": 1, "high": 256, "log": True},
        "share": {"low": 0.1, "high": 0.95, "step": 0.2},
        "guessed": {"low": 0, "high": 50, "prior": 10},
        "count": stats.poisson(4),
        "layers": [(8,), (8, 8)],
    }
)


def draws(entry, count=3000):
    space, rng = parse_space({"x": entry}), np.random.default_rng(0)
    return np.array([space.sample(rng)["x"] for _ in range(count)])


@given(st.lists(st.floats(-0.5, 1.5), min_size=8, max_size=8))
def test_any_vector_is_a_valid_configuration_that_maps_back(vector):
    params = MIXED.from_unit(vector)

    assert MIXED.contains(params)
    assert ("degree" in params) == (params["kernel"] == "poly")
    assert MIXED.from_unit(MIXED.to_unit(params)) == pytest.approx(params)


@pytest.mark.parametrize(
    ("entry", "truth"),
    [
        ({"low": 2.0, "high": 5.0}, stats.uniform(2, 3)),
        ({"low": 0.01, "high": 10, "log": True}, stats.loguniform(0.01, 10)),
        ({"low": 0.0, "high": 8.0, "prior": 2}, stats.truncnorm(-1, 3, 2, 2)),
        (
            {"low": 0.0, "high": 1.0, "prior": {"distribution": "beta", "a": 2, "b": 5}},
            stats.beta(2, 5),
        ),
        (stats.expon(scale=3), stats.expon(scale=3)),
        (stats.loguniform(1e-4, 1), stats.loguniform(1e-4, 1)),
        (od.FloatDistribution(1e-4, 1, log=True), stats.loguniform(1e-4, 1)),
    ],
)
def test_draws_follow_their_distribution(entry, truth):
    assert stats.kstest(draws(entry, 1000), truth.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("entry", "shares"),
    [
        ({"low": 1, "high": 4}, {1: 0.25, 2: 0.25, 3: 0.25, 4: 0.25}),
        (stats.randint(1, 3), {1: 0.5, 2: 0.5}),
        (od.IntDistribution(2, 6, step=4), {2: 0.5, 6: 0.5}),
        ({"low": 0.1, "high": 0.35, "step": 0.1}, {0.1: 1 / 3, 0.2: 1 / 3, 0.3: 1 / 3}),
        ({"choices": ["a", "b"], "weights": [3, 1]}, {"a": 0.75, "b": 0.25}),
    ],
)
def test_each_discrete_value_has_its_share(entry, shares):
    values, counts = np.unique(draws(entry), return_counts=True)
    assert dict(zip(values.tolist(), counts / 3000, strict=True)) == pytest.approx(shares, abs=0.03)


def test_whole_bounds_give_integers_unless_the_default_is_a_float():
    bounds = {"low": 1, "high": 9}
    space = parse_space(
        {"a": bounds, "b": bounds, "c": {**bounds, "type": "float"}}, lambda name, *_: name != "b"
    )
    assert [type(value) for value in space.from_unit([0.3] * 3).values()] == [int, float, float]


def test_choices_that_python_calls_equal_stay_apart():
    space = parse_space({"x": [1, 1.0, True]})
    assert [repr(space.resolve(p)["x"]) for p in space.every_point()] == ["1", "1.0", "True"]


def test_a_conditional_space_counts_each_configuration_once():
    space = parse_space(
        {"a": ["x", "y"], "b": {"choices": [1, 2], "when": {"a": "y"}}}
        | {"c": {"low": 1, "high": 3, "when": {"b": 2}}, "d": [True, False]}
    )
    assert space.size == len({params_key(p) for p in space.every_point()}) == (1 + 1 + 3) * 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"x": {"low": 5, "high": 1}}, r"'x'.*low \(5\) is above high \(1\)"),
        ({"x": {"low": 0, "high": 1, "log": True}}, "low above 0"),
        ({"x": {"low": 0, "hihg": 1}}, "Did you mean 'high'"),
        ({"x": {"low": 0, "high": float("inf")}}, "finite"),
        ({"x": {"low": 0.5, "high": 2, "type": "int"}}, "whole numbers"),
        ({"x": {"low": 0, "high": 1, "prior": {"distribution": "nrom"}}}, "Did you mean 'norm'"),
        ({"x": []}, "at least 1"),
        ({"x": [1, 1]}, "twice"),
        ({"x": {"choices": [1], "when": {"y": 1}}}, "Unknown parameter"),
        ({"x": {"choices": [1], "when": {"y": 3}}, "y": [1, 2]}, "never is"),
        ({"x": {"choices": [1], "when": {"x": 1}}}, "circle"),
    ],
)
def test_a_bad_space_is_refused_with_the_cause(spec, message):
    with pytest.raises(InputError, match=message):
        parse_space(spec)
