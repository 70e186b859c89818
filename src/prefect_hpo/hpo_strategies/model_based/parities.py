"""Sparse polynomials over ±1 bits: recovering one from samples, and minimising it."""

import math
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import lasso_path

from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.surrogate import standardised

Bits = NDArray[np.int8]
Polynomial = dict[tuple[int, ...], float]

PENALTY = 0.6
MOST_PRODUCTS = 40_000
LASSO_PRODUCTS = 300
LASSO_ROUNDS = 3


@lru_cache(maxsize=8)
def _subsets(bits: int, size: int) -> NDArray[np.intp]:
    return np.array(list(combinations(range(bits), size)))


def fit_polynomial(bits: Bits, targets: Floats, degree: int, terms: int) -> Polynomial:
    """The largest terms of a Lasso over products of up to `degree` bits, by their columns."""
    rows, width = bits.shape
    sizes = range(1, min(degree, width) + 1)
    groups = [_subsets(width, n) for n in sizes if math.comb(width, n) <= MOST_PRODUCTS]
    if not groups:
        return {}
    by_bit = np.ascontiguousarray(bits.T)
    products = np.concatenate([by_bit[group.T].prod(axis=0, dtype=np.int8) for group in groups])
    # Among many products some fit by chance, so each degree pays for how many it has.
    counts = np.array([len(group) for group in groups])
    prices = np.sqrt(2 * np.log(counts + 1) / rows).repeat(counts)
    chosen, weights = _lasso(products, prices, standardised(targets))
    starts = counts.cumsum() - counts
    polynomial = {}
    for place in np.argsort(-np.abs(weights), kind="stable")[:terms]:
        size = starts.searchsorted(chosen[place], side="right") - 1
        subset = groups[size][chosen[place] - starts[size]]
        polynomial[tuple(subset.tolist())] = float(weights[place])
    return polynomial


def _lasso(products: Bits, prices: Floats, targets: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Rows of `products` and their weights. Each round adds those that best fit what is left."""
    single = products.astype(np.float32)
    chosen, weights, residual = np.empty(0, np.intp), np.empty(0), targets
    for _ in range(LASSO_ROUNDS):
        fit = np.abs(single @ residual.astype(np.float32)) / prices
        chosen = np.union1d(chosen, np.argsort(-fit)[:LASSO_PRODUCTS])
        design = products[chosen].T / prices[chosen]
        design -= design.mean(axis=0)
        with ignoring_warnings():  # The largest coefficients are clear before it converges.
            weights = lasso_path(design, targets, alphas=[PENALTY], max_iter=100)[1][:, 0]
        residual = targets - design @ weights
        chosen, weights = chosen[np.abs(weights) > 1e-9], weights[np.abs(weights) > 1e-9]
    return chosen, weights / prices[chosen]


def minimiser(polynomial: Polynomial, near: Bits) -> dict[int, int]:
    """The sign of each bit at the minimum; of several minima, the one most like `near`."""
    used = sorted({bit for term in polynomial for bit in term})
    codes = np.arange(2 ** len(used))
    signs = {bit: (1 - 2 * (codes >> n & 1)).astype(np.int8) for n, bit in enumerate(used)}
    values = np.zeros(len(codes))
    for term, weight in polynomial.items():
        values += weight * math.prod(signs[bit] for bit in term)
    likeness = sum(signs[bit] * near[bit] for bit in used)
    best = np.where(values == values.min(), likeness, -np.inf).argmax()
    return {bit: int(signs[bit][best]) for bit in used}
