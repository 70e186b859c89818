"""The other tuners, on a simulated clock of CPU seconds.

A peer gives a generator for each worker, which yields the seconds of every fit. Peers pay for their
own suggestions, their fits and one scoring a fit. Watching a curve for early stopping is free.
"""

import heapq
import itertools
import logging
import math
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import optuna
from sklearn.base import BaseEstimator

from benchmarks.auto.cases import FOLDS, nearest
from benchmarks.auto.recorded import Case
from prefect_hpo.core.space import Choice

optuna.logging.set_verbosity(optuna.logging.ERROR)
PATIENCE = {"boosting": 20, "mlp": 10}
SEARCH_TREES = 100
# A whole halving search in units of its first round. Boosting's survivors have the larger trees.
FIRST_ROUNDS = {"boosting": 5, "forest": 3, "mlp": 3, "svm": 3}


class Run:
    """`trail` holds the time, cross-validation loss and parameters of each new best trial."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.seed, self.workers = case, seed, case.variant.workers
        self.seconds = case.setting.seconds * case.variant.longer / self.workers
        self.now, self.trials, self.trail = 0.0, 0, []
        self.tuned = {n: d for n, d in case.space.dimensions.items() if n != case.count}
        self.defaults = {name: case.defaults[name] for name in self.tuned}

    def own_seconds(self) -> float:
        return time.process_time() - self.case.real_seconds

    def drive(self, worker) -> None:
        queue = [(0.0, index, worker()) for index in range(self.workers)]
        while queue[0][0] < self.seconds or not self.trail:
            self.now, index, steps = heapq.heappop(queue)
            began = self.own_seconds()
            fitting = next(steps)
            heapq.heappush(queue, (self.now + self.own_seconds() - began + fitting, index, steps))

    def fit(self, params: dict, fold: int, fidelity: float = 1.0) -> tuple[float, int, float]:
        """The loss, the count for a final fit, and the seconds.

        Without a count in `params`, boosting and networks stop early on the scored fold, and a
        forest is scored with 100 trees and finished with 300.
        """
        case, counts = self.case, self.case.setting.counts
        if not case.count:
            curve, seconds, scorings = case.fit(params, fold, [0], share=fidelity)
            return curve[0], 0, seconds + scorings[0]
        most = nearest(counts[-1] * fidelity, counts)
        if case.count in params or case.kind == "forest":
            count = nearest(params.get(case.count, SEARCH_TREES if fidelity == 1 else most), counts)
            curve, seconds, scorings = case.fit(params, fold, [count])
            return curve[count], count if case.count in params else most, seconds + scorings[0]

        def stalled(curve: dict) -> bool:
            return max(curve) - min(curve, key=curve.get) >= PATIENCE[case.kind]

        curve, seconds, _ = case.fit(params, fold, [c for c in counts if c <= most], stalled)
        best = min(curve, key=curve.get)
        return curve[best], best, seconds

    def validate(self, params: dict, fidelity: float = 1.0, prunes=lambda fold, loss: False):
        """Yields seconds, and returns the mean loss, or `None` if it was pruned."""
        losses, counts = [], []
        self.trials += 1
        for fold in range(FOLDS):
            loss, count, seconds = self.fit(params, fold, fidelity)
            yield seconds
            losses.append(loss)
            counts.append(count)
            if prunes(fold, fmean(losses)) and fold < FOLDS - 1:
                return None
        if fidelity == 1:
            self.offer(params, fmean(losses), fmean(counts))
        return fmean(losses)

    def offer(self, params: dict, loss: float, count: float) -> None:
        if self.case.count:
            params = params | {
                self.case.count: self.case.space.dimensions[self.case.count].snap(count)
            }
        if not self.trail or loss < self.trail[-1][1]:
            self.trail.append((self.now, loss, params))


def suggest(trial: optuna.Trial, dimensions: dict) -> dict:
    params = {}
    for name, each in dimensions.items():
        if isinstance(each, Choice):
            params[name] = trial.suggest_categorical(name, each.values)
        else:
            draw = trial.suggest_int if each.integer else trial.suggest_float
            params[name] = draw(name, each.low, each.high, log=each.log)
    return params


def _optuna(run: Run, dimensions: dict, first: list[dict]) -> None:
    sampler = optuna.samplers.TPESampler(seed=run.seed, constant_liar=run.workers > 1)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner())
    for params in first:
        study.enqueue_trial(params)

    def worker():
        while trial := study.ask():

            def prunes(fold: int, loss: float, trial=trial) -> bool:
                trial.report(loss, fold)
                return trial.should_prune()

            loss = yield from run.validate(suggest(trial, dimensions), prunes=prunes)
            pruned = optuna.trial.TrialState.PRUNED
            study.tell(trial, loss, pruned if loss is None else None)

    run.drive(worker)


def optuna_usual(run: Run) -> None:
    _optuna(run, run.case.space.dimensions, [])


def optuna_expert(run: Run) -> None:
    _optuna(run, run.tuned, [run.defaults])


def flaml(run: Run) -> None:
    """CFO with one worker and BlendSearch with more, as FLAML's AutoML chooses."""
    from flaml import CFO, BlendSearch, tune

    space = {}
    for name, each in run.tuned.items():
        if isinstance(each, Choice):
            space[name] = tune.choice(each.values)
        elif each.integer:
            space[name] = (tune.lograndint if each.log else tune.randint)(each.low, each.high + 1)
        else:
            space[name] = (tune.loguniform if each.log else tune.uniform)(each.low, each.high)
    cheap = {name: space[name].lower for name in ("max_leaf_nodes",) if name in space}
    searcher = (CFO if run.workers == 1 else BlendSearch)(
        metric="loss",
        mode="min",
        space=space,
        low_cost_partial_config=cheap,
        points_to_evaluate=[run.defaults],
        time_budget_s=run.seconds,
        num_samples=-1,
        seed=run.seed,
    )
    numbers = itertools.count()

    def worker():
        while True:
            if (params := searcher.suggest(name := str(next(numbers)))) is None:
                yield 0.001
                continue
            began = run.now
            loss = yield from run.validate(params)
            result = {"loss": loss, "config": params, "time_total_s": run.now - began}
            searcher.on_trial_complete(name, result | {f"config/{n}": v for n, v in params.items()})

    run.drive(worker)


def smac(run: Run) -> None:
    """The multi-fidelity facade, over the iteration limit or, for an SVM, the rows."""
    import ConfigSpace as spaces
    from smac import MultiFidelityFacade, Scenario
    from smac.runhistory import TrialValue

    space = spaces.ConfigurationSpace(seed=run.seed)
    for name, each in run.tuned.items():
        default = run.defaults[name]
        if isinstance(each, Choice):
            space.add(spaces.Categorical(name, each.values, default=default))
        else:
            kind = spaces.Integer if each.integer else spaces.Float
            space.add(kind(name, (each.low, each.high), log=each.log, default=default))
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            space,
            output_directory=Path(folder),
            deterministic=True,
            n_trials=1000,
            min_budget=1,
            max_budget=9,
            use_default_config=True,
            n_workers=1,
            seed=run.seed,
        )
        facade = MultiFidelityFacade(
            scenario,
            lambda config, seed, budget: 0,
            # Its default of ten points a parameter would outlast these budgets.
            initial_design=MultiFidelityFacade.get_initial_design(scenario, n_configs=8),
            logging_level=logging.ERROR,
        )

        def worker():
            while asked := facade.ask():
                params = {n: getattr(v, "item", lambda v=v: v)() for n, v in asked.config.items()}
                loss = yield from run.validate(params, round(asked.budget) / 9)
                facade.tell(asked, TrialValue(loss), save=False)

        run.drive(worker)


class _Recorded(BaseEstimator):
    """Takes row numbers for features, and answers with the recorded fit of that fold."""

    run: Run
    bills: list[float]

    def __init__(self, params=None, count=None):
        self.params, self.count = params, count

    def fit(self, x, y=None):
        self.rows_ = len(x)
        return self

    def score(self, x, y=None):
        case = self.run.case
        fold = next(f for f in range(FOLDS) if x[0, 0] in case.table.folds[f][1])
        share = nearest(self.rows_ / len(case.table.folds[fold][0]), (1 / 9, 1 / 3, 1.0))
        params = self.params | ({case.count: self.count} if case.count else {})
        loss, _, seconds = self.run.fit(params, fold, share)
        self.bills.append(seconds)
        return -loss


def halving(run: Run) -> None:
    """It takes no timeout, so its candidates are as many as a free trial run says will fit."""
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingRandomSearchCV

    case, rng = run.case, np.random.default_rng(run.seed)
    rows = np.arange(len(case.table.dataset))[:, None]
    most = case.setting.counts[-1] if case.count else len(rows)

    def draw() -> dict:
        return {name: each.from_unit(rng.random()) for name, each in run.tuned.items()}

    drawn = [draw() for _ in range(300)]
    least = {case.count: most // 9} if case.count else {}
    first_round = FOLDS * fmean(run.fit(params | least, 0, 1 / 9)[2] for params in drawn[:6])
    candidates = math.floor(run.seconds / (first_round * FIRST_ROUNDS[case.kind]))
    candidates = min(max(candidates, 9), len(drawn))
    _Recorded.run, _Recorded.bills = run, []
    search = HalvingRandomSearchCV(
        _Recorded(),
        {"params": drawn[:candidates]},
        n_candidates=candidates,
        resource="count" if case.count else "n_samples",
        min_resources=most // 9,
        max_resources=most,
        cv=list(case.table.folds),
        refit=False,
        return_train_score=False,
        error_score="raise",
        random_state=run.seed,
    )
    began = run.own_seconds()
    search.fit(rows, np.zeros(len(rows)))
    run.now, run.trials = sum(_Recorded.bills) + run.own_seconds() - began, candidates
    run.offer(search.best_params_["params"], -search.best_score_, most)


PEERS = {each.__name__: each for each in (optuna_usual, optuna_expert, flaml, smac, halving)}
