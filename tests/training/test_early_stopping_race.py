"""The workers' side of `auto`, held against plain scikit-learn fits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import churn_table, plan_for
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.metrics import get_scorer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from prefect_hpo.core.jobs import Job
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.data.prepared import check_table, split_table
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.study.schema import Study
from prefect_hpo.training import race_work as guidance_module
from prefect_hpo.training.fitting import TrainingRows, batch_size
from prefect_hpo.training.race_work import is_over, prepare_races, read_prior
from prefect_hpo.training.table_work import TableWork

pytestmark = pytest.mark.filterwarnings("ignore")
RATE = {"low": 0.05, "high": 0.5}


def prepared(model, task="binary", measures=(), data=None, **settings):
    if task == "regression":
        x, y = make_friedman1(240, 5, noise=1.0, random_state=0)
    else:
        classes = 2 if task == "binary" else 3
        x, y = make_classification(240, 6, n_informative=4, n_classes=classes, random_state=0)
        y = np.array(["no", "yes", "maybe"])[y]
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    if data:
        rows["extra"] = np.arange(len(rows)) + 1.0
    data = {"source": rows, "target": "y", **(data or {})}
    table = split_table(
        check_table(Study(name="race", data=data, model=model, cv=3, **settings), rows)
    )
    return table, *prepare_races(table.metric, table.folds, table.models, measures)


def run(work, params, bars=()):
    return work.run(Job(0, 0, params, bars=bars), None)[0]


def plain(table, params):
    return run(TableWork(table.metric, table.folds, table.models, Resource()), params)


@pytest.mark.parametrize(
    ("model", "count", "other", "task", "metric", "data"),
    [
        ("hist_gradient_boosting", "max_iter", "learning_rate", "binary", None, None),
        ("hist_gradient_boosting", "max_iter", "learning_rate", "multiclass", None, None),
        ("hist_gradient_boosting", "max_iter", "learning_rate", "binary", "f1", {"time": "extra"}),
        (
            "hist_gradient_boosting",
            "max_iter",
            "learning_rate",
            "regression",
            None,
            {"weight": "extra"},
        ),
        ("mlp", "max_iter", "alpha", "regression", None, None),
        (MLPClassifier(tol=1.0, n_iter_no_change=6), "max_iter", "alpha", "binary", None, None),
        ("lightgbm", "n_estimators", "learning_rate", "binary", None, None),
        ("lightgbm", "n_estimators", "learning_rate", "multiclass", "accuracy", None),
        ("xgboost", "n_estimators", "learning_rate", "multiclass", None, None),
        ("xgboost", "n_estimators", "learning_rate", "binary", "accuracy", None),
        ("xgboost", "n_estimators", "learning_rate", "regression", None, None),
        (GradientBoostingClassifier(), "n_estimators", "subsample", "binary", None, None),
    ],
)
def test_a_curve_is_the_score_of_plain_fits(model, count, other, task, metric, data):
    space = {count: {"low": 4, "high": 14}, other: RATE}
    table, work, _ = prepared(model, task, data=data, space=space, metric=metric)
    result = run(work, {count: 14, other: 0.3})
    curve = dict(result.curve)
    assert len(curve) >= 4
    assert result.loss == curve[result.chosen[count]] == min(curve.values())
    same = plain(table, {other: 0.3, **result.chosen})
    assert result.fold_losses == pytest.approx(same.fold_losses, rel=1e-6)
    first = min(curve)
    assert curve[first] == pytest.approx(plain(table, {count: first, other: 0.3}).loss, rel=1e-6)


def test_a_pipeline_scores_as_in_scikit_learn_and_stops_early():
    model = make_pipeline(StandardScaler(), HistGradientBoostingClassifier(random_state=0))
    count, rate = (f"histgradientboostingclassifier__{n}" for n in ("max_iter", "learning_rate"))
    space = {count: {"low": 2, "high": 5000}, rate: RATE}
    table, work, guidance = prepared(model, space=space, metric="neg_log_loss")
    result = run(work, {count: 5000, rate: 0.5})
    assert max(dict(result.curve)) < 100
    assert guidance.pinned == {count: 5000}
    assert guidance.guesses[0] == {count: 100, rate: 0.1}
    best = clone(model).set_params(**{rate: 0.5}, **result.chosen)
    x, y, score = table.dataset.features, table.rows["y"], get_scorer("neg_log_loss")
    expected = [-score(best.fit(x.iloc[a], y[a]), x.iloc[b], y[b]) for a, b in table.folds]
    assert result.fold_losses == pytest.approx(expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"space": {"max_iter": 7, "learning_rate": RATE}},
        {"space": {"learning_rate": RATE}},
        {"space": {"max_iter": [5, 7], "learning_rate": RATE}},
        {"space": {"max_iter": {"low": 5, "high": 9}, "learning_rate": [0.1, 0.2]}},
        {
            "space": {
                "max_iter": {"low": 5, "high": 9},
                "tol": RATE,
                "early_stopping": [True, False],
            }
        },
        {"measures": ("size_mb",)},
        {"metric": lambda model, x, y: model.score(x, y)},
    ],
)
def test_a_count_that_no_curve_can_settle_is_left_to_the_search(changes):
    _, work, guidance = prepared("hist_gradient_boosting", **changes)
    assert not work.countings
    assert not guidance.pinned


def test_a_trial_leaves_the_race_at_the_first_bar_that_it_misses():
    _, work, _ = prepared("svm")
    params = {"C": 1.0, "gamma": 0.1}
    whole = run(work, params)
    first, second, _ = whole.fold_losses
    assert run(work, params, (first, None, -9.0)) == whole
    lost = run(work, params, (first, (first + second) / 2 - 1e-9, None))
    assert (lost.lost, lost.fold_losses) == (True, (first, second))


def test_a_large_table_is_screened_on_samples_first(monkeypatch):
    monkeypatch.setattr(guidance_module, "LEAST_SCREEN_ROWS", 25)
    table, work, _ = prepared("svm")
    params = {"C": 1.0, "gamma": 0.1}
    whole = run(work, params)
    assert len(whole.screens) == 1
    assert whole.fold_losses == plain(table, params).fold_losses
    lost = run(work, params, (whole.screens[0] - 1e-9,))
    assert (lost.lost, lost.fold_losses, lost.screens) == (True, (), whole.screens)


def test_a_search_over_several_models_refits_its_winner_with_the_chosen_count():
    boosting = {"name": "hist_gradient_boosting", "space": {"max_iter": {"low": 3, "high": 30}}}
    boosting["space"]["learning_rate"] = RATE
    table, work, guidance = prepared([boosting, "linear"], "regression")
    problem = Problem(table.models.space, trials=24, folds=3, guidance=guidance)

    def objective(job):
        return work.run(job, None)[0]

    ledger = Simulation(make_strategy("auto", problem), objective).run().ledger
    best = ledger.ranked()[0]
    assert ledger.counts["pruned"] > 3
    assert best.params["model"] == "hist_gradient_boosting"
    assert ledger.schedule(best) == [(best.params, 1)]
    assert plain(table, best.params).loss == pytest.approx(ledger.result_of(best).loss)


def test_the_forest_preset_is_ranked_with_few_trees_and_finished_with_many():
    table, work, _ = prepared("extra_trees", "regression")
    work.countings["extra_trees"] = replace(work.countings["extra_trees"], counts=(5,))
    params = {"n_estimators": 300, "max_features": 0.5, "min_samples_leaf": 4}
    result = run(work, params)
    assert result.chosen == {"n_estimators": 300}
    assert result.loss == plain(table, params | {"n_estimators": 5}).loss


@pytest.mark.parametrize(("metric", "trees"), [("roc_auc", 50), ("neg_log_loss", 100)])
def test_a_forest_keeps_more_trees_where_a_class_without_votes_costs_dearly(metric, trees):
    _, work, _ = prepared("random_forest", metric=metric)
    assert work.countings["random_forest"].counts == (trees,)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("model", sorted(PRESETS.keys() - {"linear", "knn"}))
def test_the_shipped_prior_spans_its_preset(model, task):
    table, _, guidance = prepared(model, task)
    space, (prior,) = table.models.space, guidance.priors
    assert all(space.contains(each) for each in prior.configurations)
    assert np.shape(prior.losses)[1] == len(prior.configurations) == len(prior.log_costs)
    spans = np.ptp([space.to_unit(each) for each in prior.configurations], axis=0)
    assert sum(spans > 0.4) >= len(space.free) - 1 - (model == "lightgbm")


def test_a_prior_follows_a_model_into_a_pipeline_unless_it_knows_none_of_its_space():
    model = make_pipeline(StandardScaler(), HistGradientBoostingClassifier())
    rate, depth = (f"histgradientboostingclassifier__{n}" for n in ("learning_rate", "max_depth"))
    depths = {"low": 2, "high": 8}
    (prior,) = prepared(model, space={rate: RATE, depth: depths})[2].priors
    assert len({each[rate] for each in prior.configurations}) > 10
    assert not prepared(model, space={depth: depths})[2].priors


def test_a_prior_moves_to_the_nearest_of_a_list_and_keeps_out_of_a_far_space():
    space = {"C": [0.01, 0.1, 1, 10, 100, 1000], "gamma": ["scale", 0.001, 0.01, 0.1, 1.0]}
    (prior,) = prepared("svm", space=space)[2].priors
    shipped = read_prior("svm")
    assert prior.losses == shipped["losses"]
    for own, learned in zip(prior.configurations, shipped["configurations"], strict=True):
        assert abs(np.log10(own["C"] / learned["C"])) <= 0.5
        assert abs(np.log10(own["gamma"] * 6 / learned["gamma"])) <= 0.5
    assert not prepared("svm", space={"C": {"low": 1e4, "high": 1e8, "log": True}})[2].priors


def test_only_the_defaults_under_auto_may_outlast_another_workers_trial():
    def awaits(**options):
        return plan_for(churn_table(), target="churn", **options).limits.awaits_first

    assert awaits(strategy="auto")
    assert not awaits(strategy="tpe")
    assert not awaits(strategy="auto", start=[{"learning_rate": 0.01}])
    assert not awaits(strategy="auto", model=MLPClassifier(), space={"alpha": RATE})


@given(st.integers(1, 10**6))
def test_no_batch_is_under_half_full_and_the_usual_size_stays_where_it_can(rows):
    size = batch_size(rows)
    assert min(rows, 200) <= size < 300
    assert min(each.stop - each.start for each in gen_batches(rows, size)) >= size / 2
    assert size == 200 or rows < 200 or 0 < rows % 200 < 100


def test_a_few_rows_past_a_whole_batch_do_not_spoil_the_network_preset():
    table, _, _ = prepared("mlp", "regression", holdout=0.1)
    (model,), params = table.models.models.values(), {"alpha": 3.0, "learning_rate_init": 0.01}

    def error(rows, **more):
        fit = TrainingRows(table.dataset, model, np.arange(rows)).fit(params | more)
        return -table.metric.predictions(fit.predictor, np.arange(205, 240)).score()

    assert error(202) == pytest.approx(error(200), rel=0.05)
    assert error(202, batch_size="auto") > 1.3 * error(200)


def test_a_network_on_few_rows_is_not_judged_by_its_first_steps():
    _, work, _ = prepared("mlp")
    assert work.countings["mlp"].counts[0] == 30


def test_a_fit_ends_when_it_stalls_or_cannot_reach_the_bar():
    assert is_over({10: 2.0, 20: 1.0, 40: 1.1}, 500, None)
    falling = {10: 3.0, 20: 2.9}  # By 0.1 a doubling, so 2.7 at 80.
    assert not is_over(falling, 80, None)
    assert not is_over(falling, 80, 2.71)
    assert is_over(falling, 80, 2.69)
