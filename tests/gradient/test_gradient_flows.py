"""Refusals, and whole searches through the flows."""

import json
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
from helpers import churn_table, plan_for, trial_runs
from sklearn.linear_model import LogisticRegression

from benchmarks.planning import plan_of
from prefect_hpo import Bilevel, InputError, minimize, tune
from prefect_hpo.core.jobs import Job
from prefect_hpo.engine.kinds import gradient
from prefect_hpo.study.loading import load_function_study

TARGETS = np.array([1.0, -2.0, 3.0])


def following(**changes):
    """Training copies `hyper`, so the best `hyper` is the validation loss's targets."""
    parts = {
        "training_loss": lambda w, h, data: ((w - h["shift"]) ** 2).sum(),
        "validation_loss": lambda w, h, data: ((w - data) ** 2).sum(),
    }
    return Bilevel(
        weights=np.zeros(3), hyper={"shift": np.zeros(3)}, data=TARGETS, **parts | changes
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "hist_gradient_boosting"}, "linear or svm or mlp. For other models use auto"),
        ({"model": LogisticRegression()}, "needs gradients"),
        ({"model": ["linear", "svm"]}, "one preset"),
        ({"model": "linear", "strategy": "darts"}, "one preset: mlp"),
        ({"space": {"C": [1, 2]}}, "step_size, shrinkage"),
        ({"space": {"step_size": [0.0, 0.1]}}, "above 0"),
        ({"strategy": {"name": "hypergradient", "layers": [8]}}, "layers has no effect"),
        ({"strategy": {"name": "hypergradient", "training_steps": 9}}, "steps has no effect"),
        ({"strategy": {"name": "hypergradient", "splits": 300}}, "300 parts again"),
        ({"strategy": {"name": "darts", "method": "cg"}}, "Unknown key 'method'"),
        ({"resource": "rows"}, "counts its steps"),
    ],
)
def test_what_cannot_work_is_refused_before_the_search(options, message):
    with pytest.raises(InputError, match=message):
        plan_for(churn_table(), target="churn", **{"strategy": "hypergradient", **options})


def test_without_jax_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(gradient, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"install prefect-hpo\[gradient\]"):
        plan_for(churn_table(), target="churn", strategy="self_tuning")


def test_only_workers_import_jax():
    script = "import sys; sys.modules['jax'] = None;from prefect_hpo.training.gradient import work"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_objectives_and_strategies_must_suit_each_other():
    for objective, strategy in ((following(), "tpe"), (lambda params: 0, "hypergradient")):
        with pytest.raises(InputError, match="Bilevel"):
            plan_of(load_function_study(objective, strategy=strategy))
    work = plan_of(load_function_study(following(validation_loss=lambda w, h, data: w))).work
    with pytest.raises(InputError, match="validation_loss must return one number"):
        work.check()


def test_a_check_loss_stops_the_descent_and_another_worker_repeats_it():
    losses = following(check_loss=lambda w, h, data: ((w - np.sign(data)) ** 2).sum())
    ours, other = (plan_of(load_function_study(losses)).work for _ in range(2))
    params = {"step_size": 0.1, "shrinkage": 0.01}
    result, progress = ours.run(Job(0, 0, params, 100), None)
    assert (result.chosen, progress.steps) == ({"steps": 10}, 20)
    learned = ours.learned(params | result.chosen)["shift"]
    assert learned == pytest.approx(np.sign(TARGETS), abs=0.1)
    assert np.array_equal(learned, other.learned(params | result.chosen)["shift"])


def test_minimize_descends_a_users_losses(name):
    strategy = {"name": "hypergradient", "optimizer": "lbfgs"}
    result = minimize(following(), name=name, strategy=strategy, max_budget=20, progress=False)
    assert result.learned["shift"] == pytest.approx(TARGETS, abs=1e-3)
    assert result.best_value < 1e-6
    assert json.loads(result.to_json())["learned"]["shift"] == pytest.approx(TARGETS, abs=1e-3)


def test_the_winner_is_registered_and_predicts_without_jax(name, client, tmp_path):
    table = churn_table()
    options = {"cv": 2, "trials": 2, "max_budget": 10, "workers": 1, "progress": False}
    result = tune(table, name=name, target="churn", strategy="hypergradient", **options)
    assert (result.best_model, result.decision) == ("linear by hypergradient", "first")
    assert result.holdout_score > 0.85
    assert result.best_params.keys() == {"step_size", "shrinkage", "steps"}
    assert not result.schedule

    penalties = result.learned["penalty"]
    assert penalties["age"] < penalties["spend"]
    logged = client.download_artifacts(result.run_id, "learned.json", tmp_path)
    assert json.loads(Path(logged).read_text()) == result.learned
    runs = trial_runs(client, result)
    assert [run.data.tags["hpo.state"] for run in runs] == ["complete"] * 2
    assert [m.step for m in client.get_metric_history(runs[0].info.run_id, "curve")] == [5, 10]

    folder = Path(mlflow.artifacts.download_artifacts(client.get_model_version(name, "1").source))
    assert "jax" not in (folder / "requirements.txt").read_text()
    assert b"jax" not in (folder / "artifacts" / "fitted.pickle").read_bytes()
    predictions = mlflow.pyfunc.load_model(str(folder)).predict(table)
    assert np.mean(predictions == table.churn) > 0.8
