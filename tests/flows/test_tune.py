import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import BIN, churn_table, plan_for, trial_params, trial_runs
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge

from prefect_hpo import InputError, load, tune

OWN_CODE = """
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

class Centre(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.middle_ = x.median()
        return self

    def transform(self, x):
        return (x - self.middle_).fillna(0)

def pipeline():
    columns = make_column_transformer(
        (Centre(), ["age", "spend"]), (OneHotEncoder(handle_unknown="ignore"), ["plan"])
    )
    squash = FunctionTransformer(lambda x: np.tanh(x / 30))
    return make_pipeline(columns, squash, LogisticRegression())
"""
PLAIN_MLFLOW = """
import json, sys
sys.modules["prefect_hpo"] = None
import mlflow, pandas as pd
model = mlflow.pyfunc.load_model(sys.argv[1])
rows = pd.DataFrame(json.loads(sys.argv[2]))
probabilities = model.predict(rows, params={"method": "predict_proba"})
print(json.dumps([list(model.predict(rows)), probabilities.to_dict("list")]))
"""
RAW_ROWS = [
    {"extra": 1, "plan": "007", "joined": "2021-03-04", "spend": 80.5, "age": 79},
    {"extra": 2, "plan": "never seen", "joined": None, "spend": None, "age": 18},
    {"extra": 3, "plan": None, "joined": "2021-03-04T10:00:00", "spend": 3, "age": None},
]


def served(model_uri, tracking_uri, requests):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        model_uri,
        "-p",
        str(port),
        "--env-manager",
        "local",
    ]
    path = f"{BIN}:/usr/bin:/bin"
    server = psutil.Popen(
        command, env={**os.environ, "PATH": path, "MLFLOW_TRACKING_URI": tracking_uri}
    )
    url = f"http://127.0.0.1:{port}"
    try:
        while server.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"{url}/ping"):
                break
            time.sleep(0.2)
        headers = {"Content-Type": "application/json"}
        posts = [
            urllib.request.Request(f"{url}/invocations", json.dumps(r).encode(), headers)
            for r in requests
        ]
        return [json.load(urllib.request.urlopen(post))["predictions"] for post in posts]
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


def test_a_table_becomes_a_champion_that_mlflow_serves(name, client):
    table = churn_table()
    result = tune(table, name=name, target="churn", strategy="asha", trials=9, cv=3, workers=2)

    runs = trial_runs(client, result)
    best = runs[result.best_trial]
    assert (result.decision, result.version, result.champion_version) == ("first", 1, 1)
    assert result.holdout_interval[0] < result.holdout_score < result.holdout_interval[1]
    assert result.holdout_score > 0.8
    assert len(runs) == 9 and result.trials["pruned"] >= 5
    assert best.data.metrics["score"] == pytest.approx(result.cv_score)
    folds = client.get_metric_history(best.info.run_id, "fold_score")
    assert np.mean([fold.value for fold in folds]) == pytest.approx(result.cv_score)
    assert result.best_params == {
        **trial_params(best),
        "max_iter": best.data.metrics["budget"],
        "early_stopping": False,
        "random_state": 0,
    }
    HistGradientBoostingClassifier().set_params(**result.best_params)

    labels, probabilities = served(
        f"models:/{name}@champion",
        result.tracking_uri,
        [
            {"dataframe_records": RAW_ROWS},
            {"dataframe_records": RAW_ROWS, "params": {"method": "predict_proba"}},
        ],
    )
    assert labels[:2] == ["Yes", "No"]
    assert list(load(name).predict(RAW_ROWS)) == labels
    assert [max(row, key=row.get) for row in probabilities] == labels


def test_a_users_own_classes_load_without_their_module_or_this_package(name, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / f"{name}.py").write_text(OWN_CODE)
    space = {"logisticregression__C": [10.0, 100.0]}
    options = {"model": f"{name}:pipeline", "folder": str(tmp_path / "code"), "space": space}
    result = tune(churn_table(), name=name, target="churn", strategy="grid", workers=1, **options)
    (tmp_path / "code" / f"{name}.py").unlink()

    answer = subprocess.run(
        [sys.executable, "-c", PLAIN_MLFLOW, result.model_uri, json.dumps(RAW_ROWS)],
        env={**os.environ, "MLFLOW_TRACKING_URI": result.tracking_uri},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        check=True,
    )
    labels, probabilities = json.loads(answer.stdout)
    assert labels[:2] == ["Yes", "No"]
    assert probabilities["Yes"][0] > 0.8 > 0.2 > probabilities["Yes"][1]


def test_the_holdout_score_is_scikit_learns_and_its_rows_steer_nothing(name, client):
    table = load_diabetes(as_frame=True).frame
    options = {"model": Ridge(), "space": {"alpha": {"low": 1e-3, "high": 10, "log": True}}}
    split = plan_for(table, **options).table.folds.split
    spoiled = table.copy()
    spoiled.loc[split.holdout, "target"] *= -1
    options |= {"target": "target", "metric": "r2", "trials": 14, "workers": 1, "register": False}

    result, other = (tune(t, name=n, **options) for t, n in [(table, name), (spoiled, f"{name}_b")])

    x, y = table.drop(columns="target"), table.target
    model = clone(Ridge(**result.best_params)).fit(x.iloc[split.search], y[split.search])
    assert result.holdout_score == pytest.approx(
        model.score(x.iloc[split.holdout], y[split.holdout])
    )
    assert (other.best_params, other.cv_score) == (result.best_params, result.cv_score)
    assert other.holdout_score < 0
    assert result.version is None
    assert not client.search_registered_models(f"name = '{name}'")


def test_the_registered_model_meets_a_size_limit(name, client):
    options = {"model": "random_forest", "space": {"n_estimators": [3, 60]}, "strategy": "grid"}
    limits = {"constraints": {"size_mb": 0.1}, "objectives": ["latency_ms"]}
    result = tune(churn_table(), name=name, target="churn", cv=2, workers=1, **options, **limits)

    small, large = sorted(trial_runs(client, result), key=lambda run: run.data.metrics["size_mb"])
    assert large.data.metrics["score"] > small.data.metrics["score"]
    assert result.best_params == {"n_estimators": 3, "random_state": 0}
    assert [point["params"] for point in result.pareto_front] == [result.best_params]


def test_a_model_tuned_on_numbered_columns_takes_them_back(name, client, tmp_path):
    from mlflow.artifacts import download_artifacts
    from mlflow.pyfunc import load_model

    x = np.random.default_rng(0).normal(size=(100, 3))
    table = pd.DataFrame(x).assign(y=np.where(x[:, 1] > 0, "up", "down"))
    result = tune(table, name=name, target="y", model="linear", trials=1, workers=1)

    source = client.get_model_version(name, result.version).source
    model = load_model(download_artifacts(source, dst_path=str(tmp_path)))
    assert (model.predict(table) == table.y).mean() > 0.9
    assert list(model.predict(x, params={"method": "predict_proba"})) == ["down", "up"]


def test_a_model_that_cannot_be_saved_is_refused_before_the_search(name, client):
    class Locking(Ridge):
        def fit(self, x, y):
            self.lock_ = threading.Lock()
            return super().fit(x, y)

    table = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["x", "y"])
    with pytest.raises(InputError, match=r"Locking cannot be saved.*lock"):
        tune(table, name=name, target="y", model=Locking())

    assert client.get_experiment_by_name(name) is None


@pytest.mark.parametrize("preset", ["lightgbm", "xgboost"])
def test_a_boosting_library_works_through_to_the_scoring_server(name, client, tmp_path, preset):
    from mlflow.artifacts import download_artifacts
    from mlflow.pyfunc import load_model, scoring_server

    result = tune(churn_table(), name=name, target="churn", model=preset, trials=2, cv=2, workers=1)

    source = client.get_model_version(name, result.version).source
    folder = download_artifacts(source, dst_path=str(tmp_path), tracking_uri=result.tracking_uri)
    model = load_model(folder)
    body, schema = json.dumps({"dataframe_records": RAW_ROWS}), model.metadata.get_input_schema()
    answer = scoring_server.invocations(body, "application/json", model, schema)
    assert json.loads(answer.response)["predictions"][:2] == ["Yes", "No"]
    assert preset in (Path(folder) / "requirements.txt").read_text()
