"""Hypergradients against closed forms and finite differences, and the descents that use them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize

from prefect_hpo import Bilevel, InputError
from prefect_hpo.study.descent import DescentSettings
from prefect_hpo.training.gradient.descent import Descent, Hypergradient
from prefect_hpo.training.gradient.runtime import jax, jnp

RNG = np.random.default_rng(0)
X, V = RNG.standard_normal((2, 30, 4))
Y, U = np.stack([X, V]) @ [1.0, -0.5, 0.0, 0.1] + RNG.standard_normal((2, 30))
PENALTIES = np.array([0.5, 2.0, 8.0, 30.0])
DIRECT = 0.003
RIDGE = Bilevel(
    training_loss=lambda w, h, _: (((X @ w - Y) ** 2).sum() + h @ w**2) / 2,
    validation_loss=lambda w, h, _: ((V @ w - U) ** 2).mean() + DIRECT * (h - 3) @ (h - 3) / 2,
    weights=np.zeros(4),
    hyper=PENALTIES,
    bounds=(0.01, 100.0),
)
PRECISE = {"tolerance": 1e-10, "training_steps": 500, "solver_steps": 300}


def closed_form(penalties):
    hessian = X.T @ X + np.diag(penalties)
    weights = np.linalg.solve(hessian, X.T @ Y)
    response = -np.linalg.solve(hessian, np.diag(weights))
    errors = V @ weights - U
    value = (errors**2).mean() + DIRECT * ((penalties - 3) ** 2).sum() / 2
    return value, 2 * errors @ V @ response / len(U) + DIRECT * (penalties - 3)


def at_start(problem, **settings):
    hypergradient = Hypergradient(problem, DescentSettings(**settings))
    return hypergradient(np.asarray(hypergradient.start), None, hypergradient.cold)[:2]


@pytest.mark.parametrize("method", ["exact", "cg", "neumann", "forward", "reverse"])
def test_each_method_matches_the_closed_form_and_finite_differences(method):
    hypergradient = Hypergradient(RIDGE, DescentSettings(method=method, **PRECISE))
    value, gradient, _ = hypergradient(PENALTIES, None, hypergradient.cold)
    assert value == pytest.approx(closed_form(PENALTIES)[0], rel=1e-8)
    assert gradient == pytest.approx(closed_form(PENALTIES)[1], rel=1e-6)
    differences = approx_fprime(
        PENALTIES, lambda h: hypergradient(h, None, hypergradient.cold)[0], 1e-5
    )
    assert gradient == pytest.approx(differences, rel=1e-3)


def test_forward_equals_reverse_in_a_learning_rate_long_before_convergence():
    def train(weights, hyper, _):
        def step(_, w):
            return w - hyper["rate"] * jax.grad(RIDGE.training_loss)(w, hyper["penalty"], None)

        return jax.lax.fori_loop(0, 3, step, weights)

    def by_hand(flat):
        weights = np.zeros(4)
        for _ in range(3):
            weights = weights - flat[4] * (X.T @ (X @ weights - Y) + flat[:4] * weights)
        return ((V @ weights - U) ** 2).mean()

    problem = replace(
        RIDGE,
        validation_loss=lambda w, h, _: ((V @ w - U) ** 2).mean(),
        hyper={"penalty": PENALTIES, "rate": np.array(0.005)},
        train=train,
    )
    forward, reverse = (at_start(problem, method=each)[1] for each in ("forward", "reverse"))
    assert forward == pytest.approx(reverse, rel=1e-12)
    assert forward == pytest.approx(approx_fprime([*PENALTIES, 0.005], by_hand, 1e-8), rel=1e-3)


@pytest.fixture(scope="module")
def ridge():
    return Hypergradient(RIDGE, DescentSettings(**PRECISE))


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "sgd", "lbfgs"])
def test_each_optimizer_reaches_scipys_minimum(ridge, optimizer):
    best = minimize(closed_form, PENALTIES, jac=True, bounds=[RIDGE.bounds] * 4, tol=1e-12).fun
    ridge.settings = DescentSettings(optimizer=optimizer, **PRECISE)
    descent = Descent(ridge, [None])
    first = descent.at(PENALTIES)
    last = descent.advance(first, 3.0 if optimizer in ("sgd", "adagrad") else 0.5, 120)
    assert 0 <= last.value - best + 1e-9 < 0.003 * (first.value - best)
    assert last.hyper.min() >= RIDGE.bounds[0]


def test_shrinkage_pulls_toward_the_mean_and_its_gradient_is_right(ridge):
    descent = Descent(ridge, [None, None], pull=0.1)
    point = descent.at(PENALTIES)
    assert point.value == pytest.approx(closed_form(PENALTIES)[0] + 0.1 * 4 * PENALTIES.var() / 2)
    differences = approx_fprime(PENALTIES, lambda h: descent.at(h).value, 1e-5)
    assert point.gradient == pytest.approx(differences, rel=1e-3)


def test_a_step_into_nan_is_shortened():
    problem = Bilevel(
        lambda w, h, _: (w - h) ** 2, lambda w, h, _: w - jnp.log(w), np.array(0.0), np.array(3.0)
    )
    descent = Descent(Hypergradient(problem, DescentSettings(optimizer="sgd")), [None])
    assert descent.advance(descent.at(np.array([3.0])), 4.0, 1).hyper == pytest.approx([2.0])


def test_implicit_memory_does_not_grow_with_training_steps():
    """By the compiler's own account, for 100,000 hyperparameters."""

    def scratch_bytes(method, steps):
        def train(weights, hyper, _):
            return jax.lax.fori_loop(0, steps, lambda _, w: w - hyper * (w - 1), weights)

        many = np.full(100_000, 0.1)
        problem = Bilevel(
            lambda w, h, _: h @ (w - 1) ** 2, lambda w, h, _: w @ w, many, many, train=train
        )
        hypergradient = Hypergradient(problem, DescentSettings(method=method))
        program = hypergradient._compiled.lower(many, None, hypergradient.cold).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert scratch_bytes("cg", 10) == scratch_bytes("cg", 10_000) < scratch_bytes("reverse", 100)


@pytest.mark.parametrize("method", ["exact", "forward"])
def test_a_method_that_needs_a_huge_matrix_is_refused(method):
    problem = replace(RIDGE, weights=np.zeros(5000), hyper=np.zeros(5000))
    with pytest.raises(InputError, match=r"5,000 by 5,000\. Use cg"):
        Hypergradient(problem, DescentSettings(method=method))
