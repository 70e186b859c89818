import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import churn_table, plan_for
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import f1_score, get_scorer, make_scorer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from prefect_hpo.core.jobs import Job
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.study.presets import PRESETS

DIABETES = load_diabetes(as_frame=True).frame
WINE = load_wine(as_frame=True).frame
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def scores(plan, params, budget=None, checkpoint=None):
    job = Job(0, 0, params, budget or plan.problem.resource.high, last=False)
    result, checkpoint = plan.work.run(job, checkpoint)
    return [-loss for loss in result.fold_losses], pickle.loads(pickle.dumps(checkpoint))


def sklearn_scores(plan, estimator, table, scoring):
    x, y = table.drop(columns="target"), table.target
    return cross_val_score(estimator, x, y, cv=list(plan.table.folds), scoring=scoring)


@pytest.mark.parametrize(
    "metric", ["accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr", "matthews_corrcoef"]
)
def test_a_pipelines_fold_scores_are_scikit_learns(metric):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.003))
    table = WINE.assign(target=WINE.target.map({0: "z", 1: "a", 2: "m"}))
    plan = plan_for(table, model=pipeline, metric=metric)

    assert scores(plan, {})[0] == pytest.approx(sklearn_scores(plan, pipeline, table, metric))


@pytest.mark.parametrize("positive", ["No", "Yes"])
def test_a_binary_metric_is_for_the_chosen_class(positive):
    table = (
        churn_table()[["age", "churn"]].rename(columns={"churn": "target"}).astype({"age": float})
    )
    scorer = make_scorer(f1_score, pos_label=positive)
    named = plan_for(table, model=LogisticRegression(), metric="f1", positive=positive)
    own = plan_for(table, model=LogisticRegression(), metric=scorer)

    expected = pytest.approx(sklearn_scores(named, LogisticRegression(), table, scorer))
    assert scores(named, {})[0] == expected
    assert scores(own, {})[0] == expected


@pytest.mark.parametrize(
    ("model", "target", "metric"), [("xgboost", "churn", "accuracy"), ("linear", "age", "r2")]
)
def test_a_scorer_may_call_the_estimators_own_score(model, target, metric):
    own, named = (
        plan_for(churn_table(), target=target, model=model, metric=each, cv=2)
        for each in (lambda estimator, x, y: estimator.score(x, y), metric)
    )
    params = own.problem.starts[0]
    assert scores(own, params)[0] == pytest.approx(scores(named, params)[0])


def test_weights_reach_the_fit_and_the_score():
    weights = np.random.default_rng(0).exponential(size=len(DIABETES))
    plan = plan_for(DIABETES.assign(w=weights), model=Ridge(), weight="w", metric="r2")
    x, y = DIABETES.drop(columns="target"), DIABETES.target

    expected = [
        get_scorer("r2")(
            Ridge().fit(x.iloc[a], y[a], weights[a]), x.iloc[b], y[b], sample_weight=weights[b]
        )
        for a, b in plan.table.folds
    ]
    assert scores(plan, {})[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestRegressor(9, random_state=0),
        GradientBoostingRegressor(n_estimators=9, random_state=0),
        make_pipeline(StandardScaler(), RandomForestRegressor(9, random_state=0)),
    ],
)
def test_training_in_steps_gives_the_model_of_one_fit(estimator):
    plan = plan_for(DIABETES, model=estimator, strategy="asha", metric="r2", cv=2)
    _, checkpoint = scores(plan, {}, budget=3)

    continued, _ = scores(plan, {}, budget=9, checkpoint=checkpoint)
    assert continued == pytest.approx(sklearn_scores(plan, estimator, DIABETES, "r2"))


@pytest.mark.parametrize("model", ["hist_gradient_boosting", "lightgbm", "xgboost", "mlp"])
def test_a_checkpoint_is_continued_and_not_trained_again(model):
    rate = "learning_rate_init" if model == "mlp" else "learning_rate"
    plan = plan_for(DIABETES, model=model, space={rate: [1e-9, 0.03]}, strategy="pbt", cv=2)
    early, checkpoint = scores(plan, {rate: 0.03}, budget=20)

    # At a rate of nearly 0 nothing more is learned, so the score can only have been inherited.
    inherited, _ = scores(plan, {rate: 1e-9}, budget=21, checkpoint=checkpoint)
    assert inherited == pytest.approx(early, rel=1e-3)
    assert np.mean(scores(plan, {rate: 1e-9}, budget=21)[0]) < np.mean(early) - 3


def test_the_final_fit_replays_a_schedule():
    model = SGDRegressor(learning_rate="constant", random_state=0)
    plan = plan_for(DIABETES, model=model, space={"eta0": [0.01, 0.1]}, strategy="pbt")
    x, y = DIABETES.drop(columns="target"), DIABETES.target
    for rate in (0.1, 0.1, 0.01):
        model.set_params(eta0=rate).partial_fit(x, y)

    pickled, _ = plan.work.refit([({"eta0": 0.1}, 2), ({"eta0": 0.01}, 3)], np.arange(len(x)))
    assert pickle.loads(pickled)["estimator"].coef_ == pytest.approx(model.coef_)


@pytest.mark.parametrize(
    ("model", "rows", "kind"),
    [("random_forest", 400, "iterations"), ("svm", 4000, "rows"), ("linear", 400, "folds")],
)
def test_the_resource_suits_the_model_and_the_table(model, rows, kind):
    plan = plan_for(churn_table(rows), target="churn", model=model, strategy="asha")
    assert plan.problem.resource.kind == kind


def test_folds_as_the_resource_add_up_to_the_whole():
    plan = plan_for(DIABETES, model=Ridge(), strategy="asha", metric="r2")
    first, checkpoint = scores(plan, {}, budget=2)

    assert len(first) == 2
    whole = scores(plan, {}, checkpoint=checkpoint)[0]
    assert whole == pytest.approx(sklearn_scores(plan, Ridge(), DIABETES, "r2"))


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_learns_from_a_messy_table(preset, task):
    table = churn_table(300).assign(flag=lambda t: t.age > 40, **{"a [b]": np.nan})
    table.loc[0, "a [b]"], table.loc[1, "spend"] = 1.0, np.inf
    table.loc[2:9, ["plan", "joined"]] = None
    table["churn"] = table.age + 30 * (table.plan == "007")
    if task == "multiclass":
        table["churn"] = pd.cut(table.churn, [0, 45, 70, 200], labels=["c", "a", "b"]).astype(str)
        table.loc[0, "churn"] = "A single row"
    metric = "accuracy" if task == "multiclass" else "r2"
    plan = plan_for(table, target="churn", model=preset, metric=metric, cv=2, strategy="tpe")
    params = plan.problem.starts[0]

    assert min(scores(plan, params)[0]) > 0.45
    predictor = Predictor(
        **pickle.loads(plan.work.refit([(params, 1)], plan.table.folds.split.search)[0])
    )
    odd = table.head(5).assign(plan="never seen", age=None, joined=None)
    encoded = predictor.encode(odd)
    assert not pd.isna(predictor.respond("predict", encoded)).any()
    if task == "multiclass":
        assert predictor.respond("predict_proba", encoded).sum(axis=1) == pytest.approx(1, abs=1e-5)
