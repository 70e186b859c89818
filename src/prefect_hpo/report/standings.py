"""A search's trials, arranged so that like is compared with like."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import rankdata

from prefect_hpo.core.dimensions import Range
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.space import Params, Space
from prefect_hpo.core.text import Table, counted, shorten, shown
from prefect_hpo.tracking.journal import Header

FEW_PRUNED = 0.2
MOST_STUDIED = 1000
MOST_COLUMNS = 12
MOST_OPTIONS = 30


@dataclass(frozen=True)
class Cohort:
    """Trials whose losses compare, best first. `basis` says in words which they are."""

    trials: list[Trial]
    losses: Any
    basis: str

    @property
    def ranks(self) -> Any:
        """From 0 to 1, so that a few terrible trials do not drown the rest."""
        return rankdata(self.losses) / len(self.losses)


def thinned(items: list[Any], most: int, first: int = 0) -> list[Any]:
    """The `first` items, and an even spread of the others."""
    if len(items) <= most:
        return items
    places = np.linspace(first, len(items) - 1, most - first).astype(int)
    return [*items[:first], *(items[place] for place in places)]


class Standings:
    """`winner` is the best trial's number, where a constraint passed over the leader."""

    def __init__(self, header: Header, ledger: Ledger, winner: int | None = None) -> None:
        self.header, self.ledger = header, ledger
        self.space: Space = ledger.problem.space
        self.ranked = ledger.ranked()
        self._winner = winner
        folds = [set(trial.full_losses) for trial in self.ranked]
        self._shared = set.intersection(*folds) if folds else set()

    @property
    def best(self) -> Trial:
        return self.ranked[0] if self._winner is None else self.ledger.trials[self._winner]

    @property
    def metric(self) -> str:
        return shorten(self.header.metric, 32)

    @property
    def unit(self) -> str:
        """What a budget counts."""
        resource = self.header.resource
        return resource.kind if self.header.kind == "table" else "budget"

    def loss(self, trial: Trial) -> float:
        """A ranked trial's loss, on the folds that rank it."""
        return fmean(trial.full_losses[fold] for fold in self._shared)

    def gaps(self, trial: Trial) -> list[float]:
        """How much worse than the winner a trial was on each fold that both had, in its order."""
        theirs = self.best.full_losses
        return [loss - theirs[f] for f, loss in trial.full_losses.items() if f in theirs]

    def estimate(self, trial: Trial) -> float | None:
        """The loss where a trial stopped. In a race it is set against the winner's same folds."""
        if trial.state == "complete":
            return self.loss(trial) if self._shared <= trial.full_losses.keys() else None
        if trial.state == "failed":
            return None
        if self.header.resource.high > 1:
            return trial.scored[-1][1].loss if trial.scored else None
        return self._best_loss + fmean(gaps) if (gaps := self.gaps(trial)) else None

    @cached_property
    def _best_loss(self) -> float:
        return self.loss(self.best)

    @cached_property
    def cohort(self) -> Cohort:
        """The complete trials; or where many were pruned, the stage before the pruning.

        Among survivors the parameter that matters most hardly varies, and so looks idle.
        """
        losses = {trial.number: self.loss(trial) for trial in self.ranked}
        basis = counted(len(losses), "complete trial")
        if self.ledger.counts["pruned"] > FEW_PRUNED * len(self.ledger.trials):
            earlier, words = self._at_start() if self.header.resource.high > 1 else self._raced()
            if len(earlier) >= len(losses):
                losses, basis = earlier, f"{counted(len(earlier), 'trial')}{words}"
        order = sorted(losses, key=losses.__getitem__)
        if len(order) > MOST_STUDIED:
            order, basis = thinned(order, MOST_STUDIED), f"{MOST_STUDIED:,} of the {basis}"
        trials = [self.ledger.trials[number] for number in order]
        return Cohort(trials, np.array([losses[number] for number in order]), basis)

    @cached_property
    def design(self) -> tuple[Any, list[tuple[str, int | None]]]:
        """The cohort as numbers. What training chose, such as an iteration count, is no cause."""
        trials = self.cohort.trials
        chosen = {name for trial in trials for _, result in trial.steps for name in result.chosen}
        x, meanings = design(self.space, [trial.params for trial in trials])
        kept = [index for index, (name, _) in enumerate(meanings) if name not in chosen]
        return x[:, kept], [meanings[index] for index in kept]

    def _at_start(self) -> tuple[dict[int, float], str]:
        """The trials that began at the budget where most did."""
        levels: dict[int, dict[int, float]] = defaultdict(dict)
        for trial in self.ledger.trials.values():
            for job, result in trial.scored[:1]:
                levels[job.budget][trial.number] = result.loss or 0.0
        budget = max(levels, key=lambda each: len(levels[each]))
        return levels[budget], f" at a budget of {budget:,}"

    def _raced(self) -> tuple[dict[int, float], str]:
        losses = {number: self.estimate(trial) for number, trial in self.ledger.trials.items()}
        known = {number: loss for number, loss in losses.items() if loss is not None}
        return known, " (estimated for those that left the race)"

    def leaderboard(self, most: int) -> Table:
        trials = self.ranked[:most]
        names = [n for n in self.space.free if any(n in trial.params for trial in trials)]
        names = names[:MOST_COLUMNS]
        measures = list(dict.fromkeys([*self.header.objectives, *self.header.constraints]))
        rows = [
            [
                str(trial.number),
                f"{self.header.sign * self.loss(trial):.5g}",
                *(f"{self.ledger.result_of(trial).measures[name]:.6g}" for name in measures),
                f"{trial.seconds:.3g}",
                *(shorten(shown(trial.params.get(name, "")), 40) for name in names),
            ]
            for trial in trials
        ]
        columns = ["Trial", self.header.metric, *measures, "Seconds", *names]
        return Table([shorten(column, 40) for column in columns], rows)


def design(space: Space, configurations: list[Params]) -> tuple[Any, list[tuple[str, int | None]]]:
    """Numbers for a model: a unit coordinate for a range, and a flag for each option of a choice.

    Each column comes with its parameter's name and its option's index.
    """
    columns: list[Any] = []
    meanings: list[tuple[str, int | None]] = []
    for name in space.free:
        dimension = space.dimensions[name]
        if isinstance(dimension, Range):
            columns.append(
                [dimension.to_unit(p[name]) if name in p else 0.5 for p in configurations]
            )
            meanings.append((name, None))
            continue
        picked = np.array([dimension.index(p[name]) if name in p else -1 for p in configurations])
        options, counts = np.unique(picked[picked >= 0], return_counts=True)
        for option in options[np.argsort(-counts, kind="stable")[:MOST_OPTIONS]]:
            columns.append(picked == option)
            meanings.append((name, int(option)))
    return np.array(columns, dtype=float).reshape(-1, len(configurations)).T, meanings
