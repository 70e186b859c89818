"""Iterated racing: its statistical tests, its sampling around elites, and its races."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import stats

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Needs, Problem, best_first
from prefect_hpo.core.space import Choice, Floats, Params, Space
from prefect_hpo.hpo_strategies.batches import Batches, BatchStrategy, Finished, Request
from prefect_hpo.hpo_strategies.evolution.operators import normal_within_unit
from prefect_hpo.study.settings import Settings

FIRST_SPREAD = 0.5
LEAST_SPREAD = 1e-6
LEAST_CHANCE_OF_A_CHANGE = 0.2
MOST_IDLE_TESTS = 2
WIDENINGS = (1, 1, 2, 4, 16)


def rank_sums(losses: Floats) -> Floats:
    """For each column (configuration), the sum over rows (instances) of its rank in the row."""
    return np.asarray(stats.rankdata(losses, axis=1).sum(axis=0))


def friedman(losses: Floats) -> tuple[float, float]:
    """Friedman's statistic, corrected for ties, and the standard error of a gap in rank sums.

    The error is that of Conover's post-hoc test, which SciPy lacks.
    """
    rows, columns = losses.shape
    centred = stats.rankdata(losses, axis=1) - (columns + 1) / 2
    total, between = (centred**2).sum(), (centred.sum(axis=0) ** 2).sum()
    if total == 0:
        return 0.0, 0.0
    variance = 2 * max(rows * total - between, 0) / ((rows - 1) * (columns - 1))
    return float((columns - 1) * between / total), float(np.sqrt(variance))


def worse_than_best(losses: Floats, confidence: float) -> NDArray[np.bool_]:
    """Marks the columns to drop: by Friedman's and Conover's tests, or by Wilcoxon's for two."""
    rows, columns = losses.shape
    if columns == 2:
        gaps = losses[:, 0] - losses[:, 1]
        lead = np.sign(gaps) @ stats.rankdata(abs(gaps))
        # SciPy permutes when there are ties, which takes a second a test.
        tied = len(set(abs(gaps)) - {0}) < rows
        method = "asymptotic" if tied else "auto"
        differ = gaps.any() and stats.wilcoxon(gaps, method=method).pvalue < 1 - confidence
        return np.array([differ and lead > 0, differ and lead < 0])
    statistic, error = friedman(losses)
    if columns < 2 or stats.chi2.sf(statistic, columns - 1) >= 1 - confidence:
        return np.zeros(columns, dtype=bool)
    sums = rank_sums(losses)
    least_gap = error * stats.t.ppf((1 + confidence) / 2, (rows - 1) * (columns - 1))
    return np.asarray(sums - sums.min() > least_gap)


class Offspring:
    """Draws children: numbers step from a parent's, and choices are inherited or redrawn."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.spread = FIRST_SPREAD
        self.inheritance = 0.0

    def narrow(self, children: int, progress: float) -> None:
        """Shrink the volume sampled by the number of children. `progress` runs from 0 to 1."""
        root = 1 / len(self.space.free)
        self.spread = max(self.spread / children**root, LEAST_SPREAD)
        inheritance = self.inheritance * (1 - progress) + progress
        self.inheritance = min(inheritance, (1 - LEAST_CHANCE_OF_A_CHANGE) ** root)

    def draw(self, elites: Sequence[Params], rng: np.random.Generator, widening: float) -> Params:
        """A child of one of the `elites`, which come best first, at evenly falling chances."""
        weights = np.arange(len(elites), 0, -1)
        parent = elites[rng.choice(len(elites), p=weights / weights.sum())]
        centre = self.space.to_unit(parent)
        point: Floats = normal_within_unit(centre, self.spread * widening, rng)
        for column, name in enumerate(self.space.free):
            is_choice = isinstance(self.space.dimensions[name], Choice)
            if name not in parent or (is_choice and rng.random() * widening > self.inheritance):
                point[column] = rng.random()
            elif is_choice:
                point[column] = centre[column]
        return self.space.from_unit(point)


@dataclass
class Racer:
    trial: int
    params: Params
    latest: Result
    losses: dict[int, float] = field(default_factory=dict)


Step = Generator[list[Request], list[Finished], list[Racer]]


class Irace(BatchStrategy):
    """Elitist iterated racing (López-Ibáñez and others, 2016). An instance is a fold.

    Each race is between the last one's elites and their children.
    """

    needs = Needs.FOLDS

    class Options(Settings):
        runs: int | None = Field(None, ge=1, description="Fits in all, one for each fold scored")
        first_test: int = Field(5, ge=2, description="Folds scored before any trial is dropped")
        confidence: float = Field(0.95, ge=0.5, lt=1, description="Confidence of the tests")

    options: Options

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options)
        least = max(options.first_test, problem.folds)
        if options.runs and options.runs < least:
            raise InputError(f"irace needs {least} runs to score even one trial. Raise `runs`.")
        self.most_elites = int(2 + math.log2(max(len(self.space.free), 1)))
        self.elites: list[Racer] = []
        self.runs_used = 0

    def plan(self, index: int) -> Batches | None:
        return None if index else self._cycles()

    def _cycles(self) -> Batches:
        least = (self.options.first_test + 1) * (self.most_elites + 1)
        if self.options.runs or self.problem.trials:
            runs = self.options.runs or math.inf
            most = min(runs / least, self.trials_left / (self.most_elites + 1), self.most_elites)
            yield from self._cycle(runs, max(int(most), 1))
            return
        # Only time will end the search, so it starts small and doubles.
        runs = least * self.most_elites
        while self.can_start_trials:
            runs *= 2
            yield from self._cycle(self.runs_used + runs, self.most_elites)

    def _cycle(self, runs: float, races: int) -> Batches:
        """Races until `runs_used` reaches `runs`. Unspent runs pay for further races."""
        offspring = Offspring(self.space)
        for index in count():
            races_left = max(races - index, 1)
            allowance = (runs - self.runs_used) / races_left
            affordable = self._children_within(allowance, index)
            children = math.ceil(min(affordable, self.trials_left / races_left))
            if children < 1 or not self.can_start_trials:
                return
            if math.isinf(allowance):
                allowance = (children + len(self.elites)) * self._runs_each(index)
            if self.elites:
                offspring.narrow(children, min(index / races, 1))
            child = partial(self._child, offspring) if self.elites else None
            yield from self._race([child] * children, self.runs_used + allowance)

    def _runs_each(self, index: int) -> int:
        return max(self.options.first_test + min(index + 1, 5), self._known + 1)

    def _children_within(self, allowance: float, index: int) -> float:
        if math.isinf(allowance):
            return allowance
        saved = len(self.elites) * self._known
        children = (allowance + saved) // self._runs_each(index) - len(self.elites)
        return children if self.trials_started else max(children, 1)

    @property
    def _known(self) -> int:
        """How many folds, counted from 0, all the elites have been scored on."""
        return len(self.elites[0].losses) if self.elites else 0

    def _child(self, offspring: Offspring) -> Params | None:
        rng, parents = self.rng(1), [elite.params for elite in self.elites]
        children = (offspring.draw(parents, rng, widening) for widening in WIDENINGS)
        return self.history.first_new(children)

    def _race(self, children: list[partial[Params | None] | None], runs: float) -> Batches:
        # A new fold comes first. Fold 0 comes last of the elites' folds, so that a child cannot
        # count as complete, and win a search that is cut short, on less evidence than they have.
        known = self._known
        order = [known, *(1 + self.rng().permutation(max(known - 1, 0))).tolist(), 0][: known + 1]
        order += range(len(order), self.options.first_test)
        seen = self.options.first_test
        newcomers = [Request(child, folds=tuple(order[:seen]), last=False) for child in children]
        alive = yield from self._score(self.elites, order[:seen], newcomers)
        idle_tests = 0
        while alive:
            caught_up = seen > known
            survivors = self._survivors(alive, order[:seen], [] if caught_up else self.elites)
            idle_tests = idle_tests + 1 if caught_up and len(survivors) == len(alive) else 0
            alive = self._keep(alive, survivors)
            decided = len(alive) <= self.most_elites or idle_tests > MOST_IDLE_TESTS
            if caught_up and (decided or self.runs_used + len(alive) > runs):
                break
            order += range(len(order), seen + 1)
            seen += 1
            alive = yield from self._score(alive, order[:seen])
        alive = self._keep(alive, self._ranked(alive, order[:seen])[: self.most_elites])
        self.elites = yield from self._score(alive, list(range(self.problem.folds)))

    def _score(
        self, racers: list[Racer], folds: list[int], new: list[Request] | None = None
    ) -> Step:
        """Scores the racers on whichever of `folds` they lack, and returns those that succeed."""
        by_trial = {racer.trial: racer for racer in racers}
        requests = []
        for racer in racers:
            if lacking := tuple(fold for fold in folds if fold not in racer.losses):
                requests.append(Request(racer.params, trial=racer.trial, folds=lacking, last=False))
        for job, result in (yield requests + (new or [])):
            self.runs_used += len(job.folds or ())
            racer = by_trial.setdefault(job.trial, Racer(job.trial, job.params, result))
            racer.latest = result
            if result.loss is not None:
                losses = result.fold_losses or [result.loss]
                racer.losses.update(zip(job.folds or (), losses, strict=True))
        return [racer for racer in by_trial.values() if racer.latest.loss is not None]

    def _keep(self, racers: list[Racer], kept: list[Racer]) -> list[Racer]:
        self.drop(sorted({each.trial for each in racers} - {each.trial for each in kept}))
        return kept

    def _survivors(self, racers: list[Racer], folds: list[int], spared: list[Racer]) -> list[Racer]:
        racers = [r for r in racers if not self.problem.violation(r.latest)] or racers
        if self.problem.objectives:
            spared = spared + self._ranked(racers, folds)[: self.most_elites]
        safe = {racer.trial for racer in spared}
        worse = worse_than_best(_table(racers, folds), self.options.confidence)
        return [r for r, out in zip(racers, worse, strict=True) if not out or r.trial in safe]

    def _ranked(self, racers: list[Racer], folds: list[int]) -> list[Racer]:
        if not racers:
            return []
        sums = rank_sums(_table(racers, folds))
        results = [replace(r.latest, loss=each) for r, each in zip(racers, sums, strict=True)]
        return [racers[index] for index in best_first(self.problem, results)]


def _table(racers: list[Racer], folds: list[int]) -> Floats:
    return np.array([[racer.losses[fold] for racer in racers] for fold in folds])
