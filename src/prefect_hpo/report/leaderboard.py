"""A search's trials, ranked so that like is compared with like, and what explains the ranks."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.space import Floats, Params, Range, Space
from prefect_hpo.core.text import Table, counted, shorten, shown
from prefect_hpo.tracking.journal import Header

FEW_PRUNED = 0.2
MOST_STUDIED = 1000
MOST_COLUMNS = 12
MOST_OPTIONS = 30
LEAST_TRIALS_FOR_IMPORTANCE = 10
TREES = 24

Item = TypeVar("Item")


@dataclass(frozen=True)
class Cohort:
    """Trials whose losses compare, best first. `basis` says in words which they are."""

    trials: list[Trial]
    losses: Floats
    basis: str

    @property
    def ranks(self) -> Floats:
        """Ranks from 0 to 1, so that a few terrible trials do not drown the rest."""
        return np.asarray(rankdata(self.losses) / len(self.losses))


def subsample(items: list[Item], most: int, first: int = 0) -> list[Item]:
    """The `first` items, and an even spread of the others."""
    if len(items) <= most:
        return items
    places = np.linspace(first, len(items) - 1, most - first).astype(int)
    return [*items[:first], *(items[place] for place in places)]


class Leaderboard:
    """The trials, best first. `winner` names the best where a constraint passed over the leader."""

    def __init__(self, header: Header, ledger: Ledger, winner: int | None = None) -> None:
        self.header, self.ledger, self.space = header, ledger, ledger.problem.space
        self.metric, self.sign = shorten(header.metric, 32), header.sign
        self.ranked = ledger.ranked()
        self._winner = winner
        folds = [set(trial.full_losses) for trial in self.ranked]
        self._shared = set.intersection(*folds) if folds else set()

    @property
    def best(self) -> Trial:
        return self.ranked[0] if self._winner is None else self.ledger.trials[self._winner]

    @property
    def unit(self) -> str:
        """What a budget counts."""
        return self.header.resource.kind if self.header.kind == "table" else "budget"

    def loss(self, trial: Trial) -> float:
        """A ranked trial's loss, on the folds that rank it."""
        return fmean(trial.full_losses[fold] for fold in self._shared)

    def deficits(self, trial: Trial) -> list[float]:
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
        deficits = self.deficits(trial)
        return self._best_loss + fmean(deficits) if deficits else None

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
            order, basis = subsample(order, MOST_STUDIED), f"{MOST_STUDIED:,} of the {basis}"
        trials = [self.ledger.trials[number] for number in order]
        return Cohort(trials, np.array([losses[number] for number in order]), basis)

    @cached_property
    def design_matrix(self) -> tuple[Floats, list[tuple[str, int | None]]]:
        """The cohort as numbers. What training chose, such as an iteration count, is no cause."""
        trials = self.cohort.trials
        chosen = {name for trial in trials for _, result in trial.steps for name in result.chosen}
        x, meanings = design_matrix(self.space, [trial.params for trial in trials])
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

    def table(self, most: int) -> Table:
        trials = self.ranked[:most]
        names = [n for n in self.space.free if any(n in trial.params for trial in trials)]
        names = names[:MOST_COLUMNS]
        measures = list(dict.fromkeys([*self.header.objectives, *self.header.constraints]))
        rows = [
            [
                str(trial.number),
                f"{self.sign * self.loss(trial):.5g}",
                *(f"{self.ledger.result_of(trial).measures[name]:.6g}" for name in measures),
                f"{trial.seconds:.3g}",
                *(shorten(shown(trial.params.get(name, "")), 40) for name in names),
            ]
            for trial in trials
        ]
        columns = ["Trial", self.header.metric, *measures, "Seconds", *names]
        return Table([shorten(column, 40) for column in columns], rows)


def design_matrix(
    space: Space, configurations: list[Params]
) -> tuple[Floats, list[tuple[str, int | None]]]:
    """Numbers for a model: a unit coordinate for a range, and a flag for each option of a choice.

    Each column comes with its parameter's name and its option's index.
    """
    columns: list[ArrayLike] = []
    meanings: list[tuple[str, int | None]] = []
    for name in space.free:
        dimension = space.dimensions[name]
        if isinstance(dimension, Range):
            columns += [[dimension.to_unit(p[name]) if name in p else 0.5 for p in configurations]]
            meanings.append((name, None))
            continue
        picked = np.array([dimension.index(p[name]) if name in p else -1 for p in configurations])
        options, counts = np.unique(picked[picked >= 0], return_counts=True)
        for option in options[np.argsort(-counts, kind="stable")[:MOST_OPTIONS]]:
            columns.append(picked == option)
            meanings.append((name, int(option)))
    return np.array(columns, dtype=float).reshape(-1, len(configurations)).T, meanings


def importances(board: Leaderboard) -> dict[str, float]:
    """Shares of the variance in rank that a forest explains, largest first. Empty if unknown."""
    cohort = board.cohort
    if len(cohort.trials) < LEAST_TRIALS_FOR_IMPORTANCE or not np.ptp(cohort.losses):
        return {}
    from sklearn.tree import ExtraTreeRegressor

    x, meanings = board.design_matrix
    if not meanings:
        return {}
    ranks, leaf = cohort.ranks, max(2, len(x) // 100)
    trees = (
        ExtraTreeRegressor(min_samples_leaf=leaf, random_state=seed).fit(x, ranks)
        for seed in range(TREES)
    )
    shares: Counter[str] = Counter()
    by_column = np.mean([tree.feature_importances_ for tree in trees], axis=0)
    for (name, _), share in zip(meanings, by_column, strict=True):
        shares[name] += share
    return dict(shares.most_common())
