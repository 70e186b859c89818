"""Codes the space in ±1 bits, and fits and minimises sparse polynomials of them."""

import math
import sys
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from sklearn.linear_model import lasso_path

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.core.space import Choice, Floats, Params
from prefect_hpo.hpo_strategies.model_based.base import standardised
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding, Region
from prefect_hpo.hpo_strategies.sampler import History, Sampler, normal_scores
from prefect_hpo.study.settings import Settings

Bits = NDArray[np.int8]
Polynomial = dict[tuple[int, ...], float]

PENALTY = 0.6
MOST_PRODUCTS = 40_000
LASSO_PRODUCTS = 300
LASSO_ROUNDS = 3
LEAST_SAMPLES, MOST_SAMPLES = 10, 100
TRIALS_WITHOUT_A_BUDGET = 200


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


class BitCode:
    """Gray codes, whose first bit tells a range's halves apart, and second its middle and ends."""

    def __init__(self, encoding: Encoding, bits_per_range: int) -> None:
        self.encoding = encoding
        self._codes = [
            _gray(int(each.size if isinstance(each, Choice) else min(each.size, 2**bits_per_range)))
            for each in encoding.dimensions
        ]
        self.owners = np.repeat(np.arange(len(self._codes)), [c.shape[1] for c in self._codes])

    def _bits(self, column: int, units: Floats) -> Bits:
        codes = self._codes[column]
        if len(codes) == self.encoding.dimensions[column].size:
            return codes[self.encoding.indices(column, units)]
        return codes.take((units * len(codes)).astype(int), axis=0, mode="clip")

    def encode(self, points: Floats) -> Bits:
        """Each point's bits. An inactive parameter's are 0, the mean of both signs."""
        snapped = self.encoding.snap(points)
        bits = np.hstack([self._bits(column, units) for column, units in enumerate(snapped.T)])
        return np.asarray(bits * self.encoding.active(snapped)[:, self.owners])

    def region(self, fixed: Bits) -> Region:
        """The values of each parameter that agree best with the fixed bits."""
        kept = []
        for column, centres in enumerate(self.encoding.cells):
            agreement = self._bits(column, centres) @ fixed[self.owners == column]
            kept.append(agreement == agreement.max())
        return Region(self.encoding, kept)


def _gray(count: int) -> Bits:
    width = math.ceil(math.log2(count))
    spread = np.arange(count) * 2**width // count
    gray = spread ^ (spread >> 1)
    return np.asarray(2 * (gray[:, None] >> np.arange(width)[::-1] & 1) - 1, np.int8)


class Harmonica(Sampler):
    """Harmonica (Hazan, Klivans and Yuan, 2018): finds the few bits that matter, and fixes them."""

    class Options(Settings):
        stages: int = Field(3, ge=1, description="Times that bits are fixed")
        samples: int | None = Field(
            None, ge=4, description="Trials in a stage; by default an even share of the budget"
        )
        degree: int = Field(3, ge=1, le=3, description="Most bits in one product")
        terms: int = Field(5, ge=1, le=6, description="Terms whose bits a stage fixes")
        bits: int = Field(3, ge=1, le=6, description="Bits that code a range")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        self._code = BitCode(Encoding(self.space), options.bits)
        share = (problem.trials or TRIALS_WITHOUT_A_BUDGET) // (options.stages + 1)
        self._samples = options.samples or min(max(share, LEAST_SAMPLES), MOST_SAMPLES)
        self._stage = lru_cache(maxsize=options.stages)(self._fix_more)

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        region = self._code.region(self.fixed_bits(history, rng))
        return self.space.from_unit(region.draw(1, rng)[0])

    def fixed_bits(self, history: History, rng: np.random.Generator) -> Bits:
        """The sign that the finished stages gave each bit, or 0 where it is still free."""
        # A fixed bit is never freed, so it is not left to precedents. Under a scheduler the fullest
        # budget is used, since only it has trials from every stage.
        evidence = history.evidence(rng, enough=sys.maxsize, precedents=0)
        fixed = np.zeros(len(self._code.owners), np.int8)
        for stage in range(min(len(evidence) // self._samples, self.options.stages)):
            end = (stage + 1) * self._samples
            scores = normal_scores(evidence.losses[:end])
            fixed = self._stage(evidence.points[:end].tobytes(), scores.tobytes(), fixed.tobytes())
        return fixed

    def _fix_more(self, point_bytes: bytes, score_bytes: bytes, fixed_bytes: bytes) -> Bits:
        """One stage. Its arrays come as bytes so that the result can be cached."""
        scores, fixed = np.frombuffer(score_bytes), np.frombuffer(fixed_bytes, np.int8).copy()
        bits = self._code.encode(np.frombuffer(point_bytes).reshape(len(scores), -1))
        agree, free = (bits * fixed >= 0).all(axis=1), np.flatnonzero(fixed == 0)
        if agree.sum() < 2:
            return fixed
        bits, scores = bits[agree][:, free], normal_scores(scores[agree])
        polynomial = fit_polynomial(bits, scores, self.options.degree, self.options.terms)
        for bit, sign in minimiser(polynomial, bits[scores.argmin()]).items():
            fixed[free[bit]] = sign
        return fixed

    def findings(self, history: History) -> dict[str, str]:
        fixed = self.fixed_bits(history, np.random.default_rng(self.problem.seed))
        if not fixed.any():
            return {}
        limits = self._code.region(fixed).limits()
        return {"What Harmonica fixed": "\n".join(f"- {each}" for each in limits)}
