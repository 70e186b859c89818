import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import churn_table, plan_for, simulate
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from prefect_hpo import InputError, tune
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.planning import kind_of, make_plan
from prefect_hpo.tracking.store import connect


def inner_plans(plan):
    searches = kind_of(plan.study).inner_searches(plan, Inputs(plan.study, connect))
    return [make_plan(each) for each in searches]


def test_nested_scores_are_scikit_learns(name, client):
    iris, grid = load_iris(as_frame=True), {"C": [0.03, 0.3, 10.0]}
    folds = KFold(2, shuffle=True, random_state=0)
    options = {
        "model": SVC(gamma=0.1),
        "space": grid,
        "strategy": "grid",
        "holdout": 0,
        "cv": folds,
    }
    result = tune(iris.frame, name=name, target="target", nested=folds, workers=1, **options)

    search = GridSearchCV(SVC(gamma=0.1), grid, cv=folds)
    outer = cross_val_score(search, iris.data, iris.target, cv=folds)
    assert result.nested_scores == pytest.approx(outer)
    plain = search.fit(iris.data, iris.target).best_score_
    assert result.optimism == pytest.approx(plain - outer.mean())
    assert client.get_run(result.run_id).data.metrics["nested_score"] == result.nested_score
    assert result.version is None


@pytest.mark.parametrize("role", [{"group": "shop"}, {"time": "joined", "gap": "5d"}])
def test_groups_and_time_reach_the_inner_searches(role):
    table = churn_table(900).assign(shop=lambda t: t.index % 40)
    plan = plan_for(table, target="churn", nested=3, cv=2, **role)

    for inner in inner_plans(plan):
        split = inner.table.folds.split
        assert not np.isin([*split.search, *split.holdout], plan.table.folds.split.holdout).any()
        for train, scored in [(split.search, split.holdout), *inner.table.folds]:
            assert np.isin(train, split.search).all()
            if "group" in role:
                assert not set(table.shop[train]) & set(table.shop[scored])
            else:
                assert table.joined[scored].min() - table.joined[train].max() > pd.Timedelta("5D")


def test_on_noise_only_the_searchs_own_score_rises_above_chance():
    def search(plan):
        ledger = simulate(plan)
        best = ledger.ranked()[0]
        pickled, _ = plan.work.refit(
            ledger.schedule(best), (split := plan.table.folds.split).search
        )
        held = plan.table.metric.predictions(Predictor(**pickle.loads(pickled)), split.holdout)
        return -ledger.result_of(best).loss, held.score()

    plain, holdout, nested = [], [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(160, 4))).assign(target=rng.permutation(160) % 2)
        options = {
            "model": DecisionTreeClassifier(splitter="random"),
            "cv": 2,
            "metric": "accuracy",
        }
        space = {"random_state": {"low": 0, "high": 999}}
        plan = plan_for(table, space=space, trials=25, nested=2, holdout=0.4, **options)
        for scores, score in zip((plain, holdout), search(plan), strict=True):
            scores.append(score)
        nested += [search(inner)[1] for inner in inner_plans(plan)]

    assert np.mean(plain) > 0.57
    assert np.mean(holdout) == pytest.approx(0.5, abs=0.07)
    assert np.mean(nested) == pytest.approx(0.5, abs=0.06)


def test_one_outer_fold_is_refused():
    with pytest.raises(InputError, match="nested must be"):
        plan_for(churn_table(), target="churn", nested=1)
