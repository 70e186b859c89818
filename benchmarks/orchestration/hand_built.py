"""Optuna, Prefect and MLflow glued together as their tutorials show: python hand_built.py CSV N"""

import sys

import mlflow
import optuna
import pandas as pd
from prefect import flow, task
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score, train_test_split


@task
def sample(study):
    trial = study.ask()
    trial.suggest_float("alpha", 1e-4, 10, log=True)
    return trial


@task
def train(trial, x, y):
    return cross_val_score(Ridge(**trial.params), x, y, cv=2, scoring="r2").mean()


@task
def evaluate(trial, score):
    with mlflow.start_run(nested=True):
        mlflow.log_params(trial.params)
        mlflow.log_metric("score", score)
    return score


@task
def prune(study, trial, score):
    study.tell(trial, score)


@flow
def search(path, trials):
    table = pd.read_csv(path)
    x, x_test, y, y_test = train_test_split(table.drop(columns="y"), table.y, test_size=0.2)
    study = optuna.create_study(direction="maximize")
    mlflow.set_experiment("hand-built")
    with mlflow.start_run():
        for _ in range(trials):
            trial = sample(study)
            prune(study, trial, evaluate(trial, train(trial, x, y)))
        model = Ridge(**study.best_params).fit(x, y)
        mlflow.log_metric("holdout_score", model.score(x_test, y_test))
        logged = mlflow.sklearn.log_model(model, name="model", registered_model_name="hand-built")
        version = logged.registered_model_version
        mlflow.MlflowClient().set_registered_model_alias("hand-built", "champion", version)


if __name__ == "__main__":
    search(sys.argv[1], int(sys.argv[2]))
