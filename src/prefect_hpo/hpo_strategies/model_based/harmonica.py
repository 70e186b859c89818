"""Harmonica (Hazan, Klivans and Yuan, 2018): find the few bits that matter, and fix them."""

import math
import sys
from functools import lru_cache

import numpy as np
from pydantic import Field

from prefect_hpo.core.dimensions import Choice
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.history import History, normal_scores
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.parities import Bits, fit_polynomial, minimiser
from prefect_hpo.hpo_strategies.model_based.region import Region
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings

LEAST_SAMPLES, MOST_SAMPLES = 10, 100
TRIALS_WITHOUT_A_BUDGET = 200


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
        """An inactive parameter's bits are 0, the mean of both signs."""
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
