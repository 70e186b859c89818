"""How often the gate errs, where the truth is known.

python -m benchmarks.gate [--runs 200] [--tables FOLDER]

The folder holds Parquet tables and a manifest.json that gives each one's name, file, target and
time_column.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn import datasets

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.prepared import check_table, split_table
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.registry.challenger import score_challenger
from prefect_hpo.registry.gate import compare
from prefect_hpo.registry.packaging import FittedModel, Lineage
from prefect_hpo.registry.pairing import pair_models
from prefect_hpo.registry.stored import StoredVersion, Trained
from prefect_hpo.study.loading import load_study
from prefect_hpo.training.table_work import TableWork

STRUCTURES = {"independent": {}, "groups": {"group": "site"}, "time": {"time": "hour"}}
GROUP_ROWS, AUTOCORRELATION, NOISE = 10, 0.9, 0.5
# The target is a + b + noise, and the champion predicts a, so these errors are known exactly.
CHALLENGERS = {"equal": (0, 1), "19% better": (1, 0.25), "20% worse": (1, -0.25)}
METRICS = ("f1", "accuracy", "roc_auc", "neg_root_mean_squared_error")


class Weights:
    """A linear model that learns nothing, so that its true error is the same in every run."""

    def __init__(self, *weights):
        self.weights = weights

    def predict(self, rows):
        return rows[["a", "b"]].to_numpy() @ self.weights


def made_up_table(structure, rows, rng):
    """Each column has unit variance, nine tenths of it shared within a group or over time."""

    def column():
        own = rng.normal(size=rows)
        if structure == "groups":
            return 0.9**0.5 * rng.normal(size=rows)[np.arange(rows) // GROUP_ROWS] + 0.1**0.5 * own
        if structure == "time":
            return lfilter([(1 - AUTOCORRELATION**2) ** 0.5], [1, -AUTOCORRELATION], own)
        return own

    table = pd.DataFrame({"a": column(), "b": column()})
    table["y"] = table.a + table.b + NOISE * column()
    if structure == "groups":
        table["site"] = rng.integers(2**40) + np.arange(rows) // GROUP_ROWS
    if structure == "time":
        table["hour"] = np.arange(rows)
    return table


def prepared(table, **settings):
    study = load_study(table, **{"name": "gate", "target": "y", "model": "linear", **settings})
    return split_table(check_table(study, table))


def retune(structure, challenger, seed, rows=1500):
    """The decision once a table has grown by a quarter."""
    table = made_up_table(structure, rows, np.random.default_rng(seed))
    settings = {"cv": 2, **STRUCTURES[structure]}
    before, now = prepared(table[: rows * 4 // 5], **settings), prepared(table, **settings)
    theirs, ours = (
        Predictor(now.dataset.schema, estimator=Weights(*weights))
        for weights in ((1, 0), CHALLENGERS[challenger])
    )
    champion = Trained(theirs, Lineage.of(before, before.folds.split.search))
    pairing = pair_models(ours, StoredVersion(1, champion, champion), now)
    return compare(pairing, now.study.margin).decision


def searched(table, trials):
    """The winner of a small random search, scored as a challenger."""
    work = TableWork(table.metric, table.folds, table.models, Resource())
    model = next(iter(table.models.models.values()))
    starts, folds = (model.space.adapt(model.defaults),), table.folds.count
    problem = Problem(model.space, trials=trials, folds=folds, starts=starts)
    strategy = make_strategy("random", problem)
    ledger = Simulation(strategy, lambda job: work.run(job, None)[0]).run().ledger
    best, split = ledger.ranked()[0], table.folds.split
    predictor = FittedModel.load(work.refit(ledger.schedule(best), split.search)[0]).predictor
    scores = [-loss for loss in ledger.result_of(best).fold_losses]
    return score_challenger(predictor, table, scores)


def passes_with_shuffled_labels(metric, seed, trials=4):
    """Sizes, class shares, models and the rows' structure all vary with the seed."""
    rng = np.random.default_rng(seed)
    structure = list(STRUCTURES)[seed % 3]
    rows = int(rng.choice([150, 400, 1000]))
    # Labels from another table keep their own groups and runs, and have no tie to the features.
    table, labels = made_up_table(structure, rows, rng), made_up_table(structure, rows, rng).y
    table["y"] = labels if "error" in metric else labels > labels.quantile(rng.choice([0.5, 0.8]))
    if structure == "independent":
        table["y"] = rng.permutation(table.y)
    model = str(rng.choice(["linear", "knn"]))
    settings = {"metric": metric, "model": model, **STRUCTURES[structure]}
    try:
        return searched(prepared(table, **settings), trials).beats_dummy
    except InputError:
        return None  # A fold has one class only, so the product refuses the table.


def bundled_tables():
    for name in ("iris", "wine", "breast_cancer", "diabetes", "digits"):
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        yield name, frame, {"target": "target"}


def tables_in(folder, most_rows=4000):
    for entry in json.loads((folder / "manifest.json").read_bytes()):
        frame = pd.read_parquet(folder / entry["file"])
        frame = frame.iloc[:: len(frame) // most_rows + 1]
        settings = {"target": entry["target"], "time": entry["time_column"], "cv": 3}
        yield entry["name"], frame, settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--only", choices=["equal", "unequal", "shuffled", "first"])
    arguments = parser.parse_args()
    seeds = range(arguments.runs)
    for challenger in CHALLENGERS:
        if arguments.only in (None, "equal" if challenger == "equal" else "unequal"):
            for structure in STRUCTURES:
                counts = Counter(retune(structure, challenger, seed) for seed in seeds)
                print(f"{challenger}, {structure}: {dict(counts)}", flush=True)
    if arguments.only in (None, "shuffled"):
        for index, metric in enumerate(METRICS):
            counts = Counter(passes_with_shuffled_labels(metric, 1000 * index + n) for n in seeds)
            print(f"shuffled, {metric}: {counts[True]} of {counts[True] + counts[False]} promoted")
    if arguments.only in (None, "first"):
        tables = [*bundled_tables(), *(tables_in(arguments.tables) if arguments.tables else ())]
        for name, frame, settings in tables:
            try:
                best = searched(prepared(frame, model="hist_gradient_boosting", **settings), 1)
            except InputError as error:
                print(f"{name}: refused. {error}")
                continue
            scores = f"{best.holdout.value:.4g} against {best.dummy_score:.4g}"
            print(f"{name}: {'first' if best.beats_dummy else 'rejected'}, {scores}", flush=True)


if __name__ == "__main__":
    main()
