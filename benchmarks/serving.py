"""Prediction through a registered model, against the same Pipeline logged with mlflow.sklearn.

python -m benchmarks.serving [--rows 1000000]
"""

import argparse
import pickle
import tempfile
import time
import warnings
from pathlib import Path

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
from mlflow.models import infer_signature
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from benchmarks.planning import plan_of
from prefect_hpo.registry.packaging import FittedModel, Lineage, save_model
from prefect_hpo.study.loading import load_study
from prefect_hpo.training.fitting import TrainingRows

TRAINING_ROWS = 2000
SHAPES = {"12 columns": (8, 4), "200 columns": (190, 10), "2,000 columns": (1900, 100)}


def made_up(rows, numbers, texts, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("number ")
    words = pd.array([f"kind {n}" for n in range(12)], dtype="str")
    kinds = {f"text {n}": words.take(rng.integers(12, size=rows)) for n in range(texts)}
    x = x.mask(rng.random(x.shape) < 0.02).join(pd.DataFrame(kinds))
    return x, (x["number 0"].fillna(0) + rng.normal(size=rows) > 0).astype(int)


def pipelines(x):
    """What a user would write for each of two presets."""
    texts = [name for name in x if name.startswith("text")]
    filled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    return {
        "linear": make_pipeline(
            make_column_transformer((one_hot, texts), remainder=filled), LogisticRegression()
        ),
        "hist_gradient_boosting": make_pipeline(
            make_column_transformer((codes, texts), remainder="passthrough"),
            HistGradientBoostingClassifier(categorical_features=list(range(len(texts)))),
        ),
    }


def planned(x, y, model):
    options = {"name": "serving", "target": "y", "model": model, "strategy": "random"}
    return plan_of(load_study(x.assign(y=y), register=False, **options))


def registered(x, y, model, folder):
    plan, rows = planned(x, y, model), np.arange(len(x))
    training = TrainingRows(plan.table.dataset, *plan.work.models.models.values(), rows)
    fitted = FittedModel.load(pickle.dumps(vars(training.fit({}).predictor)))
    save_model(fitted, Lineage.of(plan.table, rows), folder)
    return mlflow.pyfunc.load_model(str(folder))


def logged(x, y, pipeline, folder):
    signature = infer_signature(x, y.to_numpy())
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(
        clone(pipeline).fit(x, y), str(folder), signature=signature, **options
    )
    return mlflow.pyfunc.load_model(str(folder))


def median_seconds(calls, repeats):
    """Each call's median time. They take turns, so that a busy moment slows them all."""
    times = np.empty((repeats, len(calls)))
    for repeat, place in np.ndindex(times.shape):
        began = time.perf_counter()
        calls[place]()
        times[repeat, place] = time.perf_counter() - began
    return np.median(times, axis=0)


def predictions(shape, batches):
    x, y = made_up(TRAINING_ROWS, *SHAPES[shape])
    for preset, pipeline in pipelines(x).items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            models = [
                logged(x, y, pipeline, folder / "peer"),
                registered(x, y, pipeline, folder / "own"),
                registered(x, y, preset, folder / "preset"),
            ]
        for count, repeats in batches:
            rows = made_up(max(count, 99), *SHAPES[shape], seed=1)[0][:count]
            calls = [lambda model=model, rows=rows: model.predict(rows) for model in models]
            peer, own, ours = median_seconds(calls, repeats)
            ratios = f"{own / peer:.2f} | {ours / peer:.2f}"
            print(f"| {shape} | {count:,} | {preset} | {1000 * peer:,.1f} ms | {ratios} |")


def preparing(x, y):
    plan = planned(x, y, "linear")
    plan.work.encode(*plan.work.models.models.values(), 0, 1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    large = parser.parse_args().rows
    warnings.simplefilter("ignore")
    print("| Table | Rows | Model | mlflow.sklearn | Same Pipeline | Preset |")
    print("|---|--:|---|--:|--:|--:|")
    for place, shape in enumerate(SHAPES):
        predictions(shape, [(1, 101), (large, 3)] if place == 0 else [(1, 31)])
    tables = [made_up(TRAINING_ROWS, width * 19 // 20, width // 20) for width in (200, 2000)]
    narrow, wide = median_seconds([lambda each=each: preparing(*each) for each in tables], 5)
    print(f"\nPreparing 200 columns: {narrow:.2f} s. 2,000: {wide / narrow:.1f} times that.")


if __name__ == "__main__":
    main()
