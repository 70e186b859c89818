import mlflow
import pytest
from helpers import churn_table, trial_runs

from prefect_hpo import tune


def test_the_default_search_registers_the_model_with_its_chosen_count(name, client):
    space = {"max_iter": {"low": 2, "high": 400}, "learning_rate": {"low": 0.3, "high": 0.9}}
    result = tune(
        churn_table(), name=name, target="churn", space=space, trials=10, workers=1, progress=False
    )
    assert result.strategy == "auto"
    assert result.trials["pruned"] > 0
    count = result.best_params["max_iter"]
    assert count < 100
    runs = trial_runs(client, result)
    assert runs[result.best_trial].data.params["max_iter"] == str(count)
    assert runs[result.best_trial].data.metrics["score"] == pytest.approx(result.cv_score)
    assert all("score" not in r.data.metrics for r in runs if r.data.tags["hpo.state"] == "pruned")
    source = client.get_model_version(name, result.version).source
    predictor = mlflow.pyfunc.load_model(source).unwrap_python_model().predictor
    assert predictor.estimator.n_iter_ == count
    assert predictor.estimator.early_stopping is False
