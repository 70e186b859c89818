"""The gradient of a validation loss in the hyperparameters, and the descent that follows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.space import Floats
from prefect_hpo.study.descent import UNROLLED, DescentSettings
from prefect_hpo.study.schema import Bilevel, Loss
from prefect_hpo.training.gradient.runtime import jax, jnp, optax

NEWTON_STEPS = 50
HALVINGS = 30
POWER_STEPS = 15
MOMENTUM = 0.9
MOST_MATRIX_CELLS = 10_000_000
Product = Callable[[Any], Any]
# The trained weights and the solution of the Hessian system, from which the next call starts.
Warm = tuple[Any, Any]
RETREATS = 5
LONGEST_STEP = 5
_DIRECTIONS = {
    "adam": optax.scale_by_adam,
    "rmsprop": optax.scale_by_rms,
    "adagrad": optax.scale_by_rss,
    "sgd": optax.identity,
    "lbfgs": optax.scale_by_lbfgs,
}


class Hypergradient:
    """A problem's hypergradient, on flat vectors. It compiles once for all data of one shape."""

    def __init__(self, problem: Bilevel, settings: DescentSettings) -> None:
        self.problem, self.settings = problem, settings
        self._first, self.weights_of = ravel_pytree(problem.weights)
        self.start, self.hyper_of = ravel_pytree(problem.hyper)
        self.cold: Warm = np.asarray(self._first), np.zeros_like(self._first)
        self._refuse_large_matrix()
        self._training = self.flat(problem.training_loss)
        self._validation = self.flat(problem.validation_loss)
        self._is_stepped = settings.method in UNROLLED or problem.train is not None
        self._compiled = jax.jit(self._unrolled if settings.method in UNROLLED else self._implicit)
        self._newton_step, self._loss = jax.jit(self._newton), jax.jit(self._training)

    def _refuse_large_matrix(self) -> None:
        weights, method = self._first.size, self.settings.method
        columns = {"exact": weights, "forward": self.start.size}.get(method, 0)
        if weights * columns > MOST_MATRIX_CELLS:
            raise InputError(
                f"The method {method} would hold a matrix of {weights:,} by {columns:,}. "
                "Use cg, neumann or reverse."
            )

    def flat(self, loss: Loss) -> Loss:
        return lambda w, h, data: loss(self.weights_of(w), self.hyper_of(h), data)

    def __call__(self, hyper: Floats, data: Any, warm: Warm) -> tuple[float, Floats, Warm]:
        """The validation loss after training, its gradient, and the next call's `warm`."""
        warm = self.cold if self._is_stepped else (self._converge(warm[0], hyper, data), warm[1])
        value, gradient, (weights, solution) = self._compiled(hyper, data, warm)
        return float(value), np.asarray(gradient, float), (np.array(weights), np.array(solution))

    def _hessian(self, weights: Any, hyper: Any, data: Any) -> tuple[Any, Product]:
        """The training gradient, and a function that multiplies by the damped Hessian."""
        slope = jax.grad(self._training)
        gradient, product = jax.linearize(lambda w: slope(w, hyper, data), weights)
        return gradient, lambda vector: product(vector) + self.settings.damping * vector

    def _newton(self, weights: Any, hyper: Any, data: Any) -> tuple[Any, Any, Any]:
        gradient, product = self._hessian(weights, hyper, data)
        at_first = jax.grad(self._training)(self._first, hyper, data)
        enough = self.settings.tolerance * jnp.linalg.norm(at_first)
        step, _ = cg(product, gradient, tol=1e-3, atol=enough, maxiter=self.settings.solver_steps)
        # Where the loss is not convex, the Newton step may lead uphill.
        step = jnp.where(step @ gradient > 0, step, gradient)
        return self._training(weights, hyper, data), step, jnp.linalg.norm(gradient) <= enough

    def _converge(self, weights: Any, hyper: Any, data: Any) -> Any:
        for _ in range(NEWTON_STEPS):
            loss, step, is_done = map(np.asarray, self._newton_step(weights, hyper, data))
            if is_done:
                break
            for halving in range(HALVINGS):
                moved = weights - step / 2**halving
                if float(self._loss(moved, hyper, data)) <= loss + 1e-13 * abs(loss):
                    weights = moved
                    break
            else:
                break
        return weights

    def _train(self, first: Any, hyper: Any, data: Any) -> Any:
        """The problem's own training, or else gradient descent with momentum."""
        if self.problem.train is not None:
            return ravel_pytree(self.flat(self.problem.train)(first, hyper, data))[0]
        _, product = self._hessian(first, jax.lax.stop_gradient(hyper), data)
        rate = 0.5 / _largest_eigenvalue(product, first)

        def step(state: Warm, _: None) -> tuple[Warm, None]:
            velocity = MOMENTUM * state[1] + jax.grad(self._training)(state[0], hyper, data)
            return (state[0] - rate * velocity, velocity), None

        steps = self.settings.training_steps
        return jax.lax.scan(jax.checkpoint(step), (first, 0 * first), length=steps)[0][0]

    def _unrolled(self, hyper: Any, data: Any, warm: Warm) -> tuple[Any, Any, Warm]:
        def validated(hyper: Any) -> tuple[Any, Any]:
            weights = self._train(warm[0], hyper, data)
            value = self._validation(weights, hyper, data)
            return value, (value, weights)

        mode = jax.jacfwd if self.settings.method == "forward" else jax.grad
        gradient, (value, weights) = mode(validated, has_aux=True)(hyper)
        return value, gradient, (weights, warm[1])

    def _implicit(self, hyper: Any, data: Any, warm: Warm) -> tuple[Any, Any, Warm]:
        """The gradient by the implicit function theorem, in memory that training does not grow."""
        weights = self._train(warm[0], hyper, data) if self._is_stepped else warm[0]
        with_slopes = jax.value_and_grad(self._validation, (0, 1))
        value, (by_weights, direct) = with_slopes(weights, hyper, data)
        solution = self._solve(self._hessian(weights, hyper, data)[1], by_weights, warm[1])
        indirect = jax.grad(lambda h: jax.grad(self._training)(weights, h, data) @ solution)(hyper)
        return value, direct - indirect, (weights, solution)

    def _solve(self, product: Product, target: Any, guess: Any) -> Any:
        method, steps = self.settings.method, self.settings.solver_steps
        if method == "exact":
            basis = jnp.eye(target.size, dtype=target.dtype)
            return jnp.linalg.solve(jax.lax.map(product, basis, batch_size=128), target)
        if method == "cg":
            return cg(product, target, guess, tol=self.settings.tolerance, maxiter=steps)[0]
        # From a guess of zero, each step adds one term of the Neumann series.
        rate = 1 / _largest_eigenvalue(product, target)
        return jax.lax.fori_loop(0, steps, lambda _, v: v + rate * (target - product(v)), guess)


def _largest_eigenvalue(product: Product, like: Any) -> Any:
    vector = np.random.default_rng(0).standard_normal(like.size).astype(like.dtype)
    image = jax.lax.fori_loop(0, POWER_STEPS, lambda _, v: product(v / jnp.linalg.norm(v)), vector)
    return jnp.linalg.norm(image)


@cache
def _optimizer(name: str) -> tuple[Any, Any]:
    rule = _DIRECTIONS[name]()
    return jax.jit(rule.init), jax.jit(rule.update)


@dataclass(frozen=True)
class Point:
    """Where a descent stands. `unit` is the size of its first gradient, and scales the others."""

    hyper: Floats
    value: float
    gradient: Floats
    warm: tuple[Warm, ...]
    memory: Any = None
    unit: float = 0.0


@dataclass(frozen=True)
class Descent:
    """Steps down a hypergradient that is averaged over several splits of the data.

    `pull` weighs half the squared distance of each array's values from their mean.
    """

    hypergradient: Hypergradient
    splits: Sequence[Any]
    pull: float = 0.0

    def at(self, hyper: Floats, near: Point | None = None) -> Point:
        warm = near.warm if near else (self.hypergradient.cold,) * len(self.splits)
        values, gradients, warm = zip(
            *(self.hypergradient(hyper, *each) for each in zip(self.splits, warm, strict=True)),
            strict=True,
        )
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(self.hypergradient.problem.hyper)]
        arrays = np.split(hyper, np.cumsum(sizes)[:-1])
        offsets = np.concatenate([each - each.mean() for each in arrays])
        value = float(np.mean(values) + self.pull * offsets @ offsets / 2)
        return Point(hyper, value, np.mean(gradients, axis=0) + self.pull * offsets, warm)

    def advance(self, point: Point, step_size: float, steps: int) -> Point:
        for _ in range(steps):
            point = self._step(point, step_size)
        return point

    def _step(self, point: Point, step_size: float) -> Point:
        """One step, shortened if it ends where the loss is not finite, or under L-BFGS higher."""
        name = self.hypergradient.settings.optimizer
        start, update = _optimizer(name)
        unit = point.unit or float(np.abs(point.gradient).max()) or 1.0
        gradient = point.gradient / unit
        memory = start(point.hyper) if point.memory is None else point.memory
        direction, memory = jax.device_get(update(gradient, memory, point.hyper))
        step = step_size * direction
        if name == "lbfgs":
            step = direction if direction @ gradient > 0 else step_size * gradient
        step = step / max(np.abs(step).max() / (LONGEST_STEP * step_size), 1.0)
        for retreat in range(RETREATS):
            hyper = (point.hyper - step / 4**retreat).clip(*self.hypergradient.problem.bounds)
            moved = self.at(hyper, point)
            is_finite = np.isfinite(moved.value) and np.isfinite(moved.gradient).all()
            if is_finite and (name != "lbfgs" or moved.value <= point.value):
                return replace(moved, memory=memory, unit=unit)
        return replace(point, memory=None, unit=unit)
