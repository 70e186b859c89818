import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import Matern

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.hpo_strategies.catalog import make_sampler, make_strategy
from prefect_hpo.hpo_strategies.gradient import Readings, covariance
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.training.function_work import SlopedFunctionWork

SPACE = parse_space({"x": {"low": -5.0, "high": 10.0}, "y": {"low": 0.0, "high": 15.0}})


def branin(params):
    x, b, c, t = params["x"], 5.1 / (4 * np.pi**2), 5 / np.pi, 10 * (1 - 1 / (8 * np.pi))
    inner = params["y"] - b * x * x + c * x - 6
    gradient = {"x": 2 * inner * (c - 2 * b * x) - t * np.sin(x), "y": 2 * inner}
    return {"value": inner**2 + t * np.cos(x) + 10, "gradient": gradient}


@given(st.integers(0, 1000))
def test_covariances_are_differences_of_scikit_learns_kernel(seed):
    rng, step = np.random.default_rng(seed), 1e-4
    points, lengths = rng.random((3, 2)), rng.uniform(0.3, 2, 2)
    seen = Readings.of(points, np.zeros(3), np.zeros((3, 2)))
    nudges = step * (seen.axes[:, None] == np.arange(2))
    spots = np.concatenate([seen.features + nudges, seen.features - nudges])
    is_slope = seen.axes >= 0
    mixing = np.hstack([np.diag(np.where(is_slope, s / (2 * step), 0.5)) for s in (1, -1)])
    expected = mixing @ Matern(lengths, nu=2.5)(spots) @ mixing.T
    assert covariance(lengths, seen, seen) == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_slopes_follow_log_scales_and_whole_numbers():
    spec = {"a": {"low": 1e-3, "high": 10.0, "log": True}, "n": {"low": 1, "high": 10}, "c": [1, 2]}
    sampler = make_sampler("gradient_gp", Problem(parse_space(spec)))
    slopes = sampler._slopes({"a": 0.5, "n": 3, "c": 1}, {"a": 2.0, "n": -1.0, "c": 1.0})
    assert slopes == pytest.approx([np.log(1e4), -10, np.nan, np.nan], nan_ok=True, rel=1e-5)


def test_gradients_find_branins_minimum_sooner():
    work = SlopedFunctionWork(branin, SPACE)

    def regret(name, seed):
        strategy = make_strategy(name, Problem(SPACE, seed, 16))
        ledger = Simulation(strategy, lambda job: work.run(job, None)[0]).run().ledger
        return ledger.result_of(ledger.leader).loss - 0.397887

    ours, plain = (np.median([regret(name, n) for n in range(3)]) for name in ("gradient_gp", "gp"))
    assert ours < min(0.05, plain / 3)


def test_running_trials_and_failures_are_avoided():
    strategy = make_strategy("gradient_gp", Problem(SPACE, 0, 20, workers=3))
    for number in range(6):
        answer = branin((job := strategy.ask()).params)
        result = Result(answer["value"], gradient=answer["gradient"])
        strategy.tell(job, Result(error="failed") if number == 1 else result)
    points = np.array([SPACE.to_unit(strategy.ask().params) for _ in range(3)])
    assert np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).min() > 0.02


@pytest.mark.parametrize(
    ("answer", "message"),
    [(1.0, "Return that, or use gp"), ({"value": 1, "gradient": {"xx": 1}}, "Did you mean 'x'")],
)
def test_a_missing_or_misnamed_gradient_is_named(answer, message):
    with pytest.raises(ValueError, match=message):
        SlopedFunctionWork(lambda params: answer, SPACE).run(Job(0, 0, {"x": 0.0, "y": 0.0}), None)
