"""The base of every sampler, which says what to try next, and the history that it learns from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Needs, Problem, objective_values, sort_key
from prefect_hpo.core.space import Floats, Params, Space, params_key
from prefect_hpo.core.text import Table
from prefect_hpo.study.descent import GradientPreset
from prefect_hpo.study.settings import Settings

MOST_PRECEDENTS = 100
LEAST_SPREAD_BESIDE_PRECEDENTS = 0.5


@dataclass(frozen=True)
class Evidence:
    """Equal-budget results, oldest first; row `i` of each field is one configuration.

    `losses` are finite and serve for comparison only: failures and broken constraints lie above
    all others, several objectives are merged, and beside precedents they are normal scores.
    The first `borrowed` rows are precedents.
    """

    params: list[Params]
    points: Floats
    losses: Floats
    borrowed: int = 0

    def __len__(self) -> int:
        return len(self.params)

    @property
    def order(self) -> NDArray[np.intp]:
        """The rows from best to worst, the older of a tie first."""
        return np.argsort(self.losses, kind="stable")

    def best_points(self, count: int) -> Floats:
        return self.points[self.order[:count]]

    def since(self, first: int) -> "Evidence":
        borrowed = max(self.borrowed - first, 0)
        return Evidence(self.params[first:], self.points[first:], self.losses[first:], borrowed)

    def thinned(self, most: int) -> "Evidence":
        """At most `most` rows: the best half of that number, and an even spread of the rest."""
        if len(self) <= most:
            return self
        order = self.order
        spread = np.linspace(most // 2, len(self) - 1, most - most // 2).astype(int)
        rows = np.sort(np.concatenate([order[: most // 2], order[spread]]))
        params = [self.params[row] for row in rows]
        borrowed = int((rows < self.borrowed).sum())
        return Evidence(params, self.points[rows], self.losses[rows], borrowed)


class _Level:
    """The results at one budget, in a growing array so that a view of them costs no copy."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.params: list[Params] = []
        self._rows = np.empty((16, len(problem.space.free) + len(problem.objectives) + 2))

    def add(self, params: Params, result: Result) -> None:
        if len(self.params) == len(self._rows):
            self._rows = np.concatenate([self._rows, np.empty_like(self._rows)])
        self._rows[len(self.params)] = [
            *self.problem.space.to_unit(params),
            *objective_values(self.problem, result),
            sort_key(self.problem, result)[0],
        ]
        self.params.append(params)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return np.isinf(self._rows[: len(self.params), -1])

    def evidence(self, rng: np.random.Generator) -> Evidence:
        rows, width = self._rows[: len(self.params)], len(self.problem.space.free)
        losses = _single_loss(rows[:, width:-1], rows[:, -1], rng)
        return Evidence(self.params[:], rows[:, :width], losses)


class History:
    """The configurations that were tried or are running, and the results at each budget."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tried: set[str] = set()
        self._running: dict[int, Params] = {}
        self._levels: dict[int, _Level] = {}

    def started(self, job: Job) -> None:
        self.tried.add(params_key(job.params))
        self._running[job.number] = job.params

    def finished(self, job: Job, result: Result) -> None:
        del self._running[job.number]
        if job.budget not in self._levels:
            self._levels[job.budget] = _Level(self.problem)
        self._levels[job.budget].add(job.params, result)

    def is_new(self, params: Params) -> bool:
        return params_key(params) not in self.tried

    def first_new(self, candidates: Iterable[Params]) -> Params | None:
        return next(filter(self.is_new, candidates), None)

    @property
    def pending(self) -> list[Params]:
        """Configurations that are being trained now."""
        return list(self._running.values())

    def evidence(
        self, rng: np.random.Generator, enough: int = 1, precedents: int = MOST_PRECEDENTS
    ) -> Evidence:
        """Results at the largest budget that has `enough` of them, or else at the fullest one.

        Precedents fill the evidence up to `precedents` rows, so they fade as results arrive.
        """
        sizes = {budget: len(level.params) for budget, level in self._levels.items()}
        budget = max(sizes, key=lambda each: (min(sizes[each], enough), each), default=0)
        own = (self._levels.get(budget) or _Level(self.problem)).evidence(rng)
        return self.beside_precedents(own, precedents)

    def by_budget(self, rng: np.random.Generator) -> list[tuple[Evidence, NDArray[np.bool_]]]:
        """The results at each budget, lowest first, and which of them are failures."""
        levels = [self._levels[budget] for budget in sorted(self._levels)]
        # Copies of one generator weigh several objectives alike at every budget.
        return [(level.evidence(deepcopy(rng)), level.failed) for level in levels]

    def beside_precedents(self, own: Evidence, precedents: int) -> Evidence:
        room = precedents - len(own)
        if not self.problem.precedents or room < 2:
            return own
        return _merged(self._precedents.thinned(room), own)

    @cached_property
    def _precedents(self) -> Evidence:
        known = self.problem.precedents
        losses = np.array([each.loss for each in known])
        sources = np.array([each.source for each in known])
        for source in set(sources):
            losses[sources == source] = normal_scores(losses[sources == source])
        points = np.array([self.problem.space.to_unit(each.params) for each in known])
        return Evidence([each.params for each in known], points, losses, len(known))


def normal_scores(losses: Floats) -> Floats:
    """Each loss's rank as a standard normal quantile, which no outlier or unit can distort."""
    from scipy.special import ndtri

    ordered = np.sort(losses)
    ranks = (ordered.searchsorted(losses, "left") + ordered.searchsorted(losses, "right")) / 2
    return np.asarray(ndtri(ranks / max(len(losses), 1)))


def _merged(precedents: Evidence, own: Evidence) -> Evidence:
    from scipy.spatial.distance import cdist

    if not len(own):
        return precedents
    # Today's losses have their own scale. They are placed where the nearest precedents lie, so
    # that a few re-scored winners do not look like a sample of the whole space.
    distances = cdist(own.points, precedents.points)
    expected = precedents.losses[distances.argmin(axis=1)]
    spread = max(float(expected.std()), LEAST_SPREAD_BESIDE_PRECEDENTS)
    return Evidence(
        precedents.params + own.params,
        np.concatenate([precedents.points, own.points]),
        np.concatenate([precedents.losses, expected.mean() + spread * normal_scores(own.losses)]),
        len(precedents),
    )


def _single_loss(objectives: Floats, violations: Floats, rng: np.random.Generator) -> Floats:
    feasible = violations == 0
    losses = objectives[:, 0].copy()
    if objectives.shape[1] > 1 and feasible.any():
        # A fresh Chebyshev weighting for each suggestion spreads them along the Pareto front.
        scores = np.column_stack([normal_scores(column) for column in objectives[feasible].T])
        weighted = (scores - scores.min(axis=0)) * rng.dirichlet(np.ones(scores.shape[1]))
        losses[feasible] = weighted.max(axis=1) + 0.05 * weighted.sum(axis=1)
    if not feasible.all():
        good = losses[feasible] if feasible.any() else np.zeros(1)
        margin = (float(np.ptp(good)) or max(abs(float(good[0])), 1.0)) / 4
        losses[~feasible] = good.max() + margin * (2 - 1 / (1 + violations[~feasible]))
    return losses


class Method:
    """What a sampler or a strategy declares of itself, so that no other code knows it by name.

    A subclass declares its options as a nested `Options` class.
    """

    needs: ClassVar[Needs] = Needs.FITS
    bounded: ClassVar[bool] = False
    """It runs out of suggestions by itself, and so needs no default limit on trials or time."""
    exhaustive: ClassVar[bool] = False
    """It tries every point of a grid, so its results can be listed in the grid's order."""
    starts_only: ClassVar[bool] = False
    """It tries only the starting points, which may therefore lie outside a preset's space."""
    gradient_presets: ClassVar[Mapping[str, GradientPreset]] = {}
    """For a method that needs gradients, the models that give them. The first is the default."""
    takes_bilevel: ClassVar[bool] = False

    class Options(Settings):
        pass

    def __init__(self, problem: Problem, options: Settings) -> None:
        self.problem = problem
        self.space = problem.space
        self.options = options


class Sampler(Method, ABC):
    """A source of configurations to try.

    A replay skips `suggest` and takes the journal's configuration, unless `suggest` changes the
    sampler's state, in which case `stateful` must be set.
    """

    stateful: ClassVar[bool] = False
    size: int | None = None  # The trials that a bounded sampler will run, for showing progress.

    @abstractmethod
    def suggest(self, history: History, rng: np.random.Generator) -> Params | None:
        """The next configuration, or `None` when the sampler has no more, now or later.

        A configuration that was tried already is not run: `suggest` is called again, and after
        a few repeats a random new one is taken in its place.
        """

    def observe(self, job: Job, result: Result) -> None:
        """Take a result, in a sampler that keeps state of its own."""

    def findings(self, history: History) -> dict[str, str]:
        """Markdown by title: what the sampler learned, beyond the best trial."""
        return {}


def params_table(space: Space, rows: Sequence[tuple[Mapping[str, object], Params]]) -> str:
    """A line for each configuration, after the leading columns that come with it."""
    lines = [[*lead.values(), *(params.get(n, "") for n in space.free)] for lead, params in rows]
    cells = [[f"{v:.5g}" if isinstance(v, float) else str(v) for v in line] for line in lines]
    return Table([*rows[0][0], *space.free], cells).as_markdown()
