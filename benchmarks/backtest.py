"""Replays time-ordered tables period by period, and scores each champion on the period after.

python -m benchmarks.backtest FOLDER --cache FOLDER

The folder holds Parquet tables and a manifest.json that gives each one's name, file, target and
time_column. Searches use the product's plans, splits, warm start and gate, in this process.
"""

import argparse
import json
import os
import pickle
import tempfile
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks.retuning import Retunes, search
from prefect_hpo.hpo_strategies.catalog import DEFAULT_STRATEGY
from prefect_hpo.registry.gate import PROMOTING
from prefect_hpo.registry.packaging import FittedModel
from prefect_hpo.tracking.store import own_mlflow_settings

PERIODS = 8
LEAST_DISTINCT_TIMES = 100


class Replay:
    """One table. Half of it is known at first, and the rest arrives in equal periods."""

    def __init__(self, entry, arguments, strategy):
        self.strategy = strategy
        self.name, self.target, self.time = entry["name"], entry["target"], entry["time_column"]
        self.arguments = arguments
        table = pd.read_parquet(arguments.folder / entry["file"])
        table = table.sort_values(self.time, kind="stable").reset_index(drop=True)
        if table[self.time].nunique() < LEAST_DISTINCT_TIMES:
            table[self.time] = np.arange(len(table))
        self.table = table
        self.cuts = np.linspace(len(table) // 2, len(table), PERIODS + 1).astype(int)
        self.kept = np.unique(np.linspace(0, len(table) - 1, arguments.rows).astype(int))

    def cached(self, compute, *key):
        given = self.arguments
        key = repr((self.name, given.rows, given.model, self.strategy, given.seed, *key))
        path = given.cache / sha256(key.encode()).hexdigest()[:24]
        if not path.exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())

    def known(self, period):
        return self.table.iloc[self.kept[self.kept < self.cuts[period]]]

    def start(self, **settings):
        given, roles = self.arguments, {"target": self.target, "time": self.time}
        search = {"model": given.model, "strategy": self.strategy, "seed": given.seed, "cv": 3}
        return Retunes(roles | search | settings)

    def search(self, plan):
        def remember(job, fit):
            key = plan.data.fingerprint, plan.study.holdout, job.params, job.budget, job.folds
            return self.cached(fit, *key, job.parent, job.bars)

        return search(plan, remember)

    def loss(self, predictor, period):
        """RMSE, or 1 - AUC, on every row of the period. With no model, a constant's."""
        rows = self.table.iloc[self.cuts[period] : self.cuts[period + 1]]
        if predictor is None:
            known = self.table[self.target][: self.cuts[period]]
            guess = np.full(len(rows), known.mean()) if known.nunique() > 2 else None
            return 0.5 if guess is None else root_mean_squared_error(rows[self.target], guess)
        encoded = predictor.encode(rows)
        if predictor.labels is None:
            return root_mean_squared_error(rows[self.target], predictor.respond("predict", encoded))
        chances = predictor.respond("predict_proba", encoded)[:, 1]
        return 1 - roc_auc_score(rows[self.target], chances)

    def cold(self, period):
        """A full search with no history and no holdout, whose winner trains on every row."""

        def compute():
            plan = self.start(holdout=0, register=False).plan(self.known(period))
            searched = self.search(plan)
            stages = searched.ledger.schedule(searched.ledger.ranked()[0])
            pickled, _ = plan.work.refit(stages, plan.table.folds.split.search)
            predictor = FittedModel.load(pickled).predictor
            return {"loss": self.loss(predictor, period), "seconds": searched.now}

        return self.cached(compute, "cold", period)

    def retunes(self, **settings):
        """For each period: the champion's loss, the search's seconds and the gate's decision."""
        state, first = self.start(**settings), None
        for period in range(PERIODS):
            state = state.after(self.known(period), self.search)
            if self.arguments.no_gate and not state.verdict.promotes:
                state = state.promoted()
            served = state.champion and state.champion.served.predictor
            first = first or served
            yield {
                "loss": self.loss(served, period),
                "never": self.loss(first, period),
                "seconds": state.seconds,
                "trials": len(state.history[0].ledger.trials),
                "decision": state.verdict.decision,
                "reason": state.verdict.reason,
            }


def summary(entry, arguments):
    replay = Replay(entry, arguments, arguments.strategy)
    baseline = Replay(entry, arguments, arguments.cold_strategy)
    ours = pd.DataFrame(replay.retunes(refit=arguments.refit))
    cold = pd.DataFrame(baseline.cold(period) for period in range(PERIODS))
    if arguments.verbose:
        print(ours.assign(cold=cold.loss, cold_seconds=cold.seconds).to_string(), flush=True)
    return {
        "table": replay.name,
        "cold loss": cold.loss.mean(),
        "retuned, % above": 100 * (ours.loss.mean() / cold.loss.mean() - 1),
        "never retuned, % above": 100 * (ours.never.mean() / cold.loss.mean() - 1),
        "standard error of the difference": 100 * (ours.loss - ours.never).sem() / cold.loss.mean(),
        # The first search has no history, so it is a cold one on both sides.
        "search time, %": 100 * ours.seconds[1:].sum() / cold.seconds[1:].sum(),
        "trials": ours.trials[1:].mean(),
        "promotions": ours.decision.isin(PROMOTING).sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="keeps fits between runs")
    parser.add_argument("--rows", type=int, default=3000, help="training rows, evenly thinned")
    parser.add_argument("--model", default="lightgbm")
    parser.add_argument("--strategy", default=DEFAULT_STRATEGY)
    parser.add_argument("--cold-strategy", default="tpe")
    parser.add_argument("--no-gate", action="store_true", help="promote every version")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--refit", choices=["scored", "all"])
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--verbose", action="store_true", help="show each period")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    manifest = json.loads((arguments.folder / "manifest.json").read_bytes())
    wanted = arguments.tables or [each["name"] for each in manifest if each["time_column"]]
    with tempfile.TemporaryDirectory() as home, threadpool_limits(1), own_mlflow_settings():
        # LightGBM counts cores through joblib, and its idle threads would be counted as work.
        os.environ.update(PREFECT_HPO_HOME=home, LOKY_MAX_CPU_COUNT="1")
        results = pd.DataFrame(summary(e, arguments) for e in manifest if e["name"] in wanted)
    results = results.set_index("table").astype(float)
    results.loc["mean"] = results.drop(columns="cold loss").mean()
    print(results.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
