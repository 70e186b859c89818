"""The models and the acquisitions, against SciPy, scikit-learn and closed forms."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import RBFInterpolator
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from prefect_hpo.hpo_strategies.model_based.base import (
    Observations,
    log_expected_improvement,
    maximise,
    standardised,
    warped,
)
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding, Region
from prefect_hpo.hpo_strategies.model_based.ensemble import Blend, NetworkCommittee, TreeCommittee
from prefect_hpo.hpo_strategies.model_based.gaussian_process import (
    GaussianProcess,
    Kernel,
    Posterior,
    fit_kernel,
    negative_log_likelihood,
)
from prefect_hpo.hpo_strategies.model_based.harmonica import fit_polynomial, minimiser
from prefect_hpo.hpo_strategies.model_based.rbf import interpolate
from prefect_hpo.study.space_spec import parse_space

SPACE = parse_space(
    {
        "rate": {"low": 1e-4, "high": 1.0, "log": True},
        "leaves": {"low": 2, "high": 64, "log": True},
        "share": {"low": 0.0, "high": 1.0, "step": 0.25, "prior": 0.3},
        "kind": {"choices": ["a", "`<b>", None], "weights": [1, 5, 2]},
        "layers": {"low": 1, "high": 3, "when": {"kind": ["a", None]}},
        "width": {"low": 0.0, "high": 1.0, "when": {"layers": 2}},
    }
)
ENCODING = Encoding(SPACE)
KERNEL = Kernel(np.array([0.3, 0.8, 2.0]), 1.7, 1e-3)
X, WANTED = np.random.default_rng(0).random((2, 40, 3))
Y = standardised(np.sin(5 * X[:, 0]) + X[:, 1])
SEEN = Observations(X, Y, np.ones(len(Y)), X[:0])


@given(st.integers(0, 10**6))
def test_features_stand_for_the_configuration_and_lead_back_to_it(seed):
    points = np.random.default_rng(seed).random((10, len(SPACE.free)))
    configurations = [SPACE.from_unit(point) for point in points]
    features = ENCODING.features(points)
    assert features == pytest.approx(ENCODING.features(ENCODING.points(configurations)))
    assert [SPACE.from_unit(p) for p in ENCODING.nearest_points(features)] == configurations
    active = [[name in params for name in SPACE.free] for params in configurations]
    assert ENCODING.active(ENCODING.snap(points)).tolist() == active


def test_a_region_draws_by_the_prior_within_the_limits_that_it_states():
    kept = {name: np.ones(len(c), bool) for name, c in zip(SPACE.free, ENCODING.cells, strict=True)}
    kept["rate"][256:] = kept["leaves"][3:-1] = kept["kind"][0] = False
    region = Region(ENCODING, list(kept.values()))
    assert region.limits() == [
        "`rate` is 0.0001 to 0.01",
        "`leaves` is 2 to 4 or 64",
        "`kind` is `'<b>` or `None`",
    ]
    drawn = [SPACE.from_unit(point) for point in region.draw(400, np.random.default_rng(0))]
    assert all(p["rate"] <= 0.01 and p["leaves"] in (2, 3, 4, 64) for p in drawn)
    assert np.mean([p["kind"] is None for p in drawn]) == pytest.approx(2 / 7, abs=0.06)


@given(st.lists(st.floats(-1e100, 1e100), min_size=2, max_size=30))
def test_warping_keeps_losses_finite_and_in_order(losses):
    result = warped(np.sort(losses))
    assert np.isfinite(result).all()
    assert (np.diff(result) >= 0).all()


def test_the_posterior_is_scikit_learns():
    kernel = ConstantKernel(KERNEL.signal) * Matern(KERNEL.lengths, nu=2.5)
    process = GaussianProcess(KERNEL, SEEN)
    level = process.predict(np.full((1, 3), 1e3))[0]
    reference = GaussianProcessRegressor(kernel, alpha=KERNEL.noise, optimizer=None)
    mean, std = reference.fit(X, Y - level).predict(WANTED, return_std=True)
    assert np.array(process.predict(WANTED)) == pytest.approx(np.array([mean + level, std]))
    left_out = reference.fit(X[1:], Y[1:] - level).predict(X[:1]) + level
    assert process.held_out()[:1] == pytest.approx(left_out)


@pytest.mark.parametrize("scale", [1.0, 2.5])
def test_conditioning_around_zero_is_scikit_learns_at_any_scale(scale):
    noise = np.linspace(1e-3, 0.1, len(Y))
    posterior, cross = Posterior(KERNEL(X, X) + np.diag(noise), Y), KERNEL(WANTED, X)
    kernel = ConstantKernel(scale * KERNEL.signal) * Matern(KERNEL.lengths, nu=2.5)
    reference = GaussianProcessRegressor(kernel, alpha=scale * noise, optimizer=None).fit(X, Y)
    mean, std = reference.predict(WANTED, return_std=True)
    assert posterior.mean(cross) == pytest.approx(mean)
    assert posterior.std(cross, KERNEL.signal, scale) == pytest.approx(std)
    deviance = Y @ posterior.weights / scale + posterior.log_determinant
    deviance += len(Y) * np.log(2 * np.pi * scale)
    assert -deviance / 2 == pytest.approx(reference.log_marginal_likelihood())


def test_conditioning_on_nothing_leaves_the_prior(capfd):
    posterior, cross = Posterior(np.empty((0, 0)), np.empty(0)), np.empty((2, 0))
    assert posterior.mean(cross).tolist() == [0, 0]
    assert posterior.std(cross, np.array([4.0, 9.0])).tolist() == [2, 3]
    assert capfd.readouterr() == ("", "")


def test_a_pending_point_leaves_no_doubt_and_no_hope():
    far = np.array([[1.5, -1.0, 0.5]])
    before = GaussianProcess(KERNEL, SEEN).predict(far)
    mean, std = GaussianProcess(KERNEL, replace(SEEN, pending=far)).predict(far)
    assert std < 0.01 < 0.5 < before[1]
    assert mean >= Y.min() - 1e-4


def test_the_likelihoods_gradient_matches_finite_differences():
    logs, owners = np.log([0.4, 0.9, 1.2, 0.05]), np.array([0, 1, 1])
    numeric = approx_fprime(logs, lambda at: negative_log_likelihood(at, X, Y, owners)[0], 1e-6)
    assert negative_log_likelihood(logs, X, Y, owners)[1] == pytest.approx(numeric, rel=1e-3)


def test_the_fitted_kernel_finds_the_noise_and_the_idle_parameter():
    noisy = Y + np.random.default_rng(1).normal(0, 0.2, len(Y))
    kernel = fit_kernel(X, noisy, np.arange(3))
    assert kernel.lengths[0] < kernel.lengths[1] < kernel.lengths[2]
    assert kernel.noise**0.5 == pytest.approx(0.2, rel=0.4)


@pytest.mark.parametrize("mean", [-3.0, 0.0, 1.9, 2.1, 8.0])
def test_expected_improvement_is_the_integral(mean):
    integral = stats.norm(mean, 2).expect(lambda value: -value, ub=0)
    ours = log_expected_improvement(np.array([mean]), np.array([2.0]), 0.0)
    assert np.exp(ours) == pytest.approx(integral, rel=1e-5)


def test_hopeless_candidates_stay_in_order():
    scores = log_expected_improvement(np.geomspace(1, 1e7, 50), np.ones(50), 0.0)
    assert (np.diff(scores) < 0).all()


def test_maximising_climbs_to_a_peak_in_fifteen_dimensions():
    encoding = Encoding(parse_space({f"x{n}": {"low": 0.0, "high": 1.0} for n in range(15)}))
    peak, rng = np.linspace(-0.1, 1.1, 15), np.random.default_rng(0)
    found = maximise(lambda x: -((x - peak) ** 2).sum(axis=1), encoding, rng.random((1, 15)), rng)
    assert found[0] == pytest.approx(peak.clip(0, 1), abs=0.01)


@pytest.mark.parametrize("committee", [TreeCommittee, NetworkCommittee])
def test_a_committee_predicts_rows_that_it_did_not_train_on(committee):
    rng = np.random.default_rng(0)
    assert np.mean((committee(SEEN, rng).held_out() - Y) ** 2) < 0.3
    noise = rng.standard_normal(len(Y))
    guesses = committee(replace(SEEN, targets=noise), rng).held_out()
    assert np.mean((guesses - noise) ** 2) > 0.8 * noise.var()


def test_a_blend_weights_its_members_by_their_held_out_errors():
    def member(error, mean):
        return SimpleNamespace(held_out=lambda: Y + error, predict=lambda rows: (mean, 1.0))

    blend = Blend({"a": member(1, 0.0), "b": member(2**0.5, 10.0), "c": member(9, 99.0)}, Y)
    assert blend.weights == pytest.approx({"a": 0.8, "b": 0.2, "c": 0.0})
    assert blend.predict(X[:1])[0] == pytest.approx(2.0)


def test_the_forest_is_least_sure_between_its_observations():
    known = np.r_[np.linspace(0, 0.2, 20), np.linspace(0.8, 1, 20)][:, None]
    seen = Observations(known, known[:, 0], np.ones(40), known[:0])
    _, std = TreeCommittee(seen, np.random.default_rng(0)).predict(np.array([[0.1], [0.5]]))
    assert std[1] > 10 * std[0]


def test_the_networks_input_gradient_matches_finite_differences():
    networks = NetworkCommittee(SEEN, np.random.default_rng(0))
    numeric = approx_fprime(WANTED[0], lambda x: networks.predict(x[None])[0][0], 1e-7)
    assert networks.input_gradient(WANTED[:1])[0] == pytest.approx(numeric, abs=1e-4)


def test_the_interpolant_is_scipys():
    reference = RBFInterpolator(X, Y, kernel="cubic", degree=1)(WANTED)
    assert interpolate(X, Y, WANTED, cdist(WANTED, X)) == pytest.approx(reference, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_polynomial_is_recovered_from_noisy_samples(seed):
    rng = np.random.default_rng(seed)
    planted = {(3,): 2.0, (10, 31): -2.5, (0, 17, 39): 3.0, (5, 6, 22): -2.0, (3, 8): 2.0}
    bits = rng.choice(np.array([-1, 1], np.int8), (150, 40))
    values = sum(weight * bits[:, term].prod(axis=1) for term, weight in planted.items())
    found = fit_polynomial(bits, values + rng.normal(0, 0.5, 150), degree=3, terms=5)
    assert found.keys() == planted.keys()
    signs = minimiser(found, bits[0])
    assert sum(w * np.prod([signs[bit] for bit in term]) for term, w in planted.items()) == -11.5
