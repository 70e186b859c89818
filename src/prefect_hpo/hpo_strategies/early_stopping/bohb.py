"""Hyperband with a kernel density sampler."""

import numpy as np
from pydantic import Field
from scipy.special import logsumexp

from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Choice, Floats, Params, Space
from prefect_hpo.hpo_strategies.early_stopping.halving import HalvingOptions, Hyperband, RungOptions
from prefect_hpo.hpo_strategies.evolution.operators import normal_within_unit
from prefect_hpo.hpo_strategies.sampler import Evidence, History, Sampler
from prefect_hpo.study.settings import Settings

LEAST_BANDWIDTH = 1e-3
MOST_KERNELS = 200


class Density:
    """A product kernel on each point: normal for numbers, Aitchison and Aitken's for choices."""

    def __init__(self, space: Space, points: Floats) -> None:
        self._points = points
        dimensions = (space.dimensions[name] for name in space.free)
        self._choices = {n: each for n, each in enumerate(dimensions) if isinstance(each, Choice)}
        scott = 1.06 * len(points) ** (-1 / (points.shape[1] + 4))
        self._widths = np.maximum(scott * points.std(axis=0), LEAST_BANDWIDTH)
        for column, choice in self._choices.items():
            # For a choice, the width is the chance of drawing afresh, and its order means nothing.
            shares = np.bincount(choice.indices(points[:, column])) / len(points)
            disagreement = np.sqrt(shares @ (1 - shares))
            self._widths[column] = np.clip(scott * disagreement, 1 / (len(points) + 1), 1)

    def sample(self, count: int, widening: float, rng: np.random.Generator) -> Floats:
        centres = self._points[rng.integers(len(self._points), size=count)]
        drawn = normal_within_unit(centres, widening * self._widths, rng)
        for column in self._choices:
            afresh = rng.random(count) < self._widths[column]
            drawn[:, column] = np.where(afresh, rng.random(count), centres[:, column])
        return drawn

    def log_density(self, at: Floats) -> Floats:
        """The log of the density at each row, up to a constant."""
        logs = np.zeros((len(at), len(self._points)))
        for column, width in enumerate(self._widths):
            here, there = at[:, column, None], self._points[:, column]
            if choice := self._choices.get(column):
                same = choice.indices(here) == choice.indices(there)
                logs += np.log(width / choice.size + (1 - width) * same)
            else:
                logs -= 0.5 * ((here - there) / width) ** 2
        return np.asarray(logsumexp(logs, axis=1))


class DensityRatio(Sampler):
    """Suggests the likeliest to be good, of draws from a widened density of the good trials."""

    class Options(Settings):
        good_share: float = Field(0.15, gt=0, le=0.5, description="Share of results taken as good")
        candidates: int = Field(64, ge=1, description="Draws compared for each suggestion")
        widening: float = Field(3.0, gt=0, description="Factor on the bandwidth when drawing")
        random_share: float = Field(1 / 3, ge=0, le=1, description="Share of random trials")

    options: Options

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        least = len(self.space.free) + 1
        if rng.random() < self.options.random_share:
            return self.space.sample(rng)
        evidence = history.evidence(rng, enough=least + 2)
        if len(evidence) < least + 2:
            return self.space.sample(rng)
        order = evidence.order
        good_count = max(int(self.options.good_share * len(order)), least)
        bad_count = max(len(order) - good_count, least)
        good = self._density(evidence, order[:good_count], rng)
        bad = self._density(evidence, order[-bad_count:], rng)
        drawn = good.sample(self.options.candidates, self.options.widening, rng)
        ratios = good.log_density(drawn) - bad.log_density(drawn)
        return self.space.from_unit(drawn[ratios.argmax()])

    def _density(self, evidence: Evidence, rows: np.ndarray, rng: np.random.Generator) -> Density:
        rows = rng.permutation(rows)[:MOST_KERNELS]
        points = evidence.points[rows]
        for column, name in enumerate(self.space.free):
            if self.space.conditions[name]:
                # An inactive parameter borrows a value from a trial in which it was active.
                active = np.array([name in evidence.params[row] for row in rows])
                known = points[active, column] if active.any() else rng.random(len(rows))
                points[~active, column] = rng.choice(known, (~active).sum())
        return Density(self.space, points)


class Bohb(Hyperband):
    """BOHB (Falkner, Klein and Hutter, 2018), fitted at the largest budget with enough results."""

    class Options(RungOptions, DensityRatio.Options):
        pass

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, HalvingOptions(eta=options.eta))
        self.sampler = DensityRatio(problem, options)
