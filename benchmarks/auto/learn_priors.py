"""Learns the starting points and cost powers that `auto` ships with, from the tuning tables alone.

The candidates are the peers' best trials. Each is scored on every tuning table's folds, and a
greedy pass picks those that most lower the regret of the best so far. No test row is used.
"""

import argparse
import json
import warnings
from importlib.resources import files
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.auto.cases import FOLDS, SETTINGS
from benchmarks.auto.names import STORE, TUNING_TABLES
from benchmarks.auto.peers import PEERS
from benchmarks.auto.recorded import TEST, Case
from benchmarks.auto.report import error_of
from prefect_hpo.training.counts import best_count, counting_of, is_over, mean_curve

CANDIDATES_A_TABLE = 2
GUESSES = 4
# A guess may cost e times as much if it lowers the error by this share.
CHOOSING_WEIGHT = 0.002
ORDERING_WEIGHT = 0.01
LIGHTGBM_NAMES = {
    "learning_rate": "learning_rate",
    "max_leaf_nodes": "num_leaves",
    "min_samples_leaf": "min_child_samples",
    "l2_regularization": "reg_lambda",
    "max_features": "colsample_bytree",
}


def per_column(params: dict, factor: float) -> dict:
    """An SVM's gamma carries over between tables as a multiple of one over their width."""
    return {name: value * factor if name == "gamma" else value for name, value in params.items()}


def candidates(case: Case) -> list[dict]:
    paths = (path for peer in PEERS for path in case.folder.glob(f"{peer}-1-0.json"))
    winners = sorted((json.loads(p.read_text())["trail"][-1] for p in paths), key=lambda w: w[1])
    distinct = {json.dumps(case.snap(winner[3])): None for winner in winners}
    width = len(case.table.dataset.schema)
    return [per_column(json.loads(each), width) for each in list(distinct)[:CANDIDATES_A_TABLE]]


def assess(case: Case, guess: dict) -> tuple[float, float]:
    """The logs of the cross-validated error and of its cost."""
    own = per_column(guess, 1 / len(case.table.dataset.schema))
    params = case.space.adapt(case.defaults | own)
    counting = counting_of(case.model, 0)
    counts, curves, seconds = list(counting.counts) if counting else [0], [], 0.0

    def stop(curve: dict) -> bool:
        return is_over(mean_curve([*curves, curve]), counts[-1], None)

    for fold in range(FOLDS):
        curve, cost, _ = case.fit(params, fold, counts, stop)
        curves.append(curve)
        counts, seconds = list(curve), seconds + cost
    curve = mean_curve(curves)
    return np.log(error_of(curve[best_count(curve)])), np.log(seconds)


def portfolio(cases: list[Case]) -> list[dict]:
    found = [guess for case in cases for guess in candidates(case)]
    found = list({json.dumps(guess): guess for guess in found}.values())
    errors, costs = np.array([[assess(case, guess) for case in cases] for guess in found]).T
    defaults = np.array([assess(case, {})[0] for case in cases])

    def greedy(among: list[int], cost_weight: float) -> list[int]:
        best, picked = defaults, []
        for _ in range(min(GUESSES, len(among))):
            worth = (np.minimum(errors, best[:, None]) + cost_weight * costs).mean(axis=0)
            picked.append(min((n for n in among if n not in picked), key=worth.__getitem__))
            best = np.minimum(best, errors[:, picked[-1]])
        return picked

    chosen = greedy(greedy(list(range(len(found))), CHOOSING_WEIGHT), ORDERING_WEIGHT)
    return [
        {name: float(f"{v:.3g}") if isinstance(v, float) else v for name, v in found[n].items()}
        for n in chosen
    ]


def cost_powers(case: Case) -> dict[str, float]:
    """A regression of log seconds an iteration on the logs of the parameters."""
    rows, seconds = [], []
    for key, points in case.records.items():
        params, fold, share = (None, TEST, 0) if key == "defaults" else json.loads(key)
        if fold != TEST and share == 1:
            rows.append([*(np.log(params[name]) for name in case.lattice), 1.0])
            seconds.append(np.log(points[-1][2] / max(points[-1][0], 1)))
    return dict(zip(case.lattice, np.linalg.lstsq(rows, seconds)[0], strict=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Parquet tables and their manifest.json")
    parser.add_argument("--store", type=Path, default=STORE)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    priors = {}
    for kind, setting in SETTINGS.items():
        cases = [Case(given.folder, given.store, name, kind) for name in TUNING_TABLES]
        guesses, fitted = portfolio(cases), [cost_powers(case) for case in cases]
        powers = {
            name: round(fmean(each[name] for each in fitted if name in each), 2)
            for name in setting.lattice
        }
        priors[setting.preset] = {"guesses": guesses, "cost_powers": powers}
    boosting = priors["hist_gradient_boosting"]
    priors["lightgbm"] = {
        "guesses": [{LIGHTGBM_NAMES[n]: v for n, v in g.items()} for g in boosting["guesses"]],
        "cost_powers": {LIGHTGBM_NAMES[n]: v for n, v in boosting["cost_powers"].items()},
    }
    path = files("prefect_hpo.training") / "priors.json"
    Path(str(path)).write_text(json.dumps(priors, indent=2) + "\n")


if __name__ == "__main__":
    main()
