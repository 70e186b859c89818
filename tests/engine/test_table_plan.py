import numpy as np
import pandas as pd
import pytest
from helpers import churn_table, plan_for
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from prefect_hpo import InputError

CHURN = churn_table().rename(columns={"churn": "target"})
RATINGS = np.repeat([3, 4, 5, 6, 7, 8], [4, 30, 170, 150, 40, 6])


@pytest.mark.parametrize(
    ("target", "options", "task"),
    [
        (CHURN.target, {}, "binary"),
        (CHURN.age > 50, {}, "binary"),
        (CHURN.age % 2 * 1.0, {}, "binary"),
        (CHURN.plan, {}, "multiclass"),
        (CHURN.age % 10, {}, "multiclass"),
        (CHURN.age, {}, "regression"),
        (RATINGS, {}, "regression"),
        (RATINGS, {"task": "multiclass"}, "multiclass"),
        (CHURN.age % 10, {"task": "regression"}, "regression"),
        (CHURN.age % 10, {"metric": "r2"}, "regression"),
        (CHURN.age % 10, {"model": Ridge()}, "regression"),
    ],
)
def test_the_task_is_inferred_and_open_to_override(target, options, task):
    assert plan_for(CHURN.assign(target=target), **options).table.dataset.target.task == task


def test_ids_and_rows_without_a_target_are_left_out_and_noted():
    table = CHURN.assign(customerID=np.arange(400), email=[f"{n}@example.org" for n in range(400)])
    table.loc[:6, "target"] = None
    prepared = plan_for(table).table

    assert list(prepared.dataset.schema) == ["age", "spend", "plan", "joined"]
    assert prepared.notes == [
        "Left out 7 rows without a target.",
        "Left out id-like columns: customerID, email.",
    ]


def test_a_choice_among_models_gives_each_its_own_parameters():
    own = {"name": "sklearn.linear_model.LogisticRegression", "space": {"C": [0.1, 1.0]}}
    plan = plan_for(CHURN, model=["knn", own])
    rng = np.random.default_rng(0)
    picked = [plan.work.models.pick(plan.problem.space.sample(rng)) for _ in range(20)]

    assert {(model.name, *sorted(params)) for model, params in picked} == {
        ("knn", "n_neighbors", "p", "weights"),
        ("LogisticRegression", "C"),
    }


def test_a_manual_search_may_leave_the_presets_space():
    start = [{"max_depth": 3}, {"max_leaf_nodes": 999}]
    plan = plan_for(CHURN, strategy="manual", start=start)

    assert plan.problem.starts == (
        {"max_depth": 3, "max_leaf_nodes": 31},
        {"max_depth": None, "max_leaf_nodes": 999},
    )


def test_built_in_early_stopping_never_shuffles_time():
    plan = plan_for(CHURN, model=HistGradientBoostingClassifier(), time="joined")
    assert plan.work.models.pick({})[0].estimator.early_stopping is False


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("absent.csv", {}, "absent.csv"),
        (CHURN, {"target": "targte"}, "Did you mean 'target'"),
        (CHURN, {"drop": ["ages"]}, "data.drop.*Did you mean 'age'"),
        (CHURN, {"space": {"learning_rat": [1]}}, "Did you mean 'learning_rate'"),
        (CHURN, {"space": {"max_iter": {"low": 9, "high": 1}}}, "Swap them"),
        (CHURN, {"metric": "auc_roc"}, "Unknown metric"),
        (CHURN, {"metric": "r2"}, "needs numbers"),
        (CHURN, {"metric": "neg_log_loss", "model": LinearSVC()}, "needs predict_proba"),
        (CHURN.assign(target=CHURN.plan), {"metric": "f1"}, "f1 fails.*multiclass"),
        (CHURN, {"model": "random_forrest"}, "Did you mean 'random_forest'"),
        (CHURN, {"model": "no_such.Module"}, "Cannot import"),
        (CHURN, {"model": "sklearn.preprocessing.StandardScaler"}, "cannot predict"),
        (CHURN, {"model": [LogisticRegression(), Ridge()]}, "Ridge cannot do a binary task"),
        (CHURN.assign(target="Yes"), {}, "only one class"),
        (CHURN.assign(target=["Yes"] * 2 + ["No"] * 398), {}, "'Yes' has 2 rows"),
        (CHURN.head(8), {}, "Too few rows"),
        (CHURN[["target"]], {}, "No column is left"),
        (CHURN, {"group": "plan"}, "Too few"),
        (CHURN, {"time": "plan"}, "not a date"),
        (CHURN, {"weight": "spend"}, "has .* gaps"),
        (CHURN, {"weight": "age", "model": "knn"}, "takes no weights"),
        (CHURN, {"time": "joined", "space": {"early_stopping": True}}, "train on the future"),
        (CHURN, {"strategy": "pbt", "model": "svm"}, "partial_fit or warm_start"),
        (CHURN, {"max_budget": 9}, "stop trials early"),
        (CHURN, {"constraints": {"latency": 1}}, "Did you mean 'latency_ms'"),
        (CHURN, {"strategy": {"name": "grid", "points": 10}}, "1,000,000 points"),
        (pd.concat([CHURN.head(2)] * 5), {}, "Too few rows"),
    ],
)
def test_bad_input_is_refused_with_the_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        plan_for(table, **options)
