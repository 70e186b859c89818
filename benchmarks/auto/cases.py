"""The tables and models, their sizes, and the lattice to which every suggestion is snapped."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.auto.report import error_of
from prefect_hpo.data.prepared import PreparedTable, check_table, split_table
from prefect_hpo.study.schema import Study
from prefect_hpo.training.fitting import TrainingRows

FOLDS = 3
TEST_ROWS = 3000
# Boosting grows a tree for each class, and the last three have 6, 10 and 26.
FEWER_ROWS = {"concrete": 650, "satimage": 600, "pendigits": 600, "letter": 600}


@dataclass(frozen=True)
class Setting:
    """`counts` are the iteration counts at which a fit is recorded."""

    preset: str
    rows: int
    seconds: float
    lattice: dict[str, list[float]]
    count: str | None = None
    counts: tuple[int, ...] = ()


SETTINGS = {
    "boosting": Setting(
        "hist_gradient_boosting",
        1500,
        6.0,
        {
            "learning_rate": [0.015, 0.03, 0.055, 0.1, 0.2, 0.4],
            "max_leaf_nodes": [4, 8, 16, 31, 64, 128],
            "min_samples_leaf": [2, 8, 20, 60],
            "l2_regularization": [0.001, 1.0, 20.0],
            "max_features": [0.25, 0.5, 1.0],
        },
        "max_iter",
        tuple(range(5, 501, 5)),
    ),
    "forest": Setting(
        "random_forest",
        800,
        4.0,
        {
            "max_features": [0.1, 0.2, 0.35, 0.6, 1.0],
            "min_samples_leaf": [1, 2, 5, 12, 32],
        },
        "n_estimators",
        (33, 50, 100, 140, 200, 300),
    ),
    "svm": Setting(
        "svm",
        1500,
        2.5,
        {
            "C": [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0],
            "gamma": [1e-4 * 2**power for power in range(15)],
            "epsilon": [0.02, 0.1, 0.25, 0.5],
        },
    ),
    "mlp": Setting(
        "mlp",
        800,
        4.0,
        {
            "learning_rate_init": [2e-4, 1e-3, 3e-3, 0.01, 0.03],
            "alpha": [1e-4, 0.02, 0.3, 2.0],
        },
        "max_iter",
        tuple(range(5, 201, 5)),
    ),
}


def nearest(value: float, options) -> float:
    return min(options, key=lambda option: abs(math.log(option / value)))


def describe(folder: Path, name: str) -> dict:
    """A table's entry in the manifest."""
    return next(t for t in json.loads((folder / "manifest.json").read_text()) if t["name"] == name)


def read_rows(folder: Path, name: str, rows: int) -> tuple[pd.DataFrame, dict]:
    """A sample in the table's order, with the study settings that set the test rows aside."""
    about = describe(folder, name)
    table = pd.read_parquet(folder / about["file"])
    table = table.sample(min(rows + TEST_ROWS, len(table)), random_state=0).sort_index()
    data = {"target": about["target"], "time": about["time_column"], "task": about["task"]}
    # Were most of a time series held out, the test would be of another period altogether.
    table = table.iloc[: rows * 3 // 2] if about["time_column"] else table
    return table, {"name": name, "data": data, "holdout": 1 - rows / len(table)}


def prepare(folder: Path, name: str, preset: str, rows: int, folds: int = FOLDS) -> PreparedTable:
    table, settings = read_rows(folder, name, rows)
    settings["data"]["source"] = table
    return split_table(check_table(Study(**settings, model=preset, cv=folds), table))


def test_error(table: PreparedTable, params: dict) -> float:
    (model,), split = table.models.models.values(), table.folds.split
    fit = TrainingRows(table.dataset, model, split.search).fit(model.space.resolve(params))
    return error_of(-table.metric.predictions(fit.predictor, split.holdout).score())
