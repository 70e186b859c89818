"""Spaces over an estimator's parameters: their names, their types, and what the winner's mean."""

import pickle
from numbers import Integral

import numpy as np
import pytest
from helpers import plan_for
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import ElasticNet, Ridge, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

from prefect_hpo import InputError
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.study.libraries_private import declared_types, lightgbm_spellings

TABLE = load_diabetes(as_frame=True).frame
X, Y = TABLE.drop(columns="target"), TABLE.target
pytestmark = pytest.mark.filterwarnings("ignore")


class Own(RegressorMixin, BaseEstimator):
    def __init__(self, share=None, size=None):
        self.share, self.size = share, size

    def fit(self, x, y): ...

    def predict(self, x): ...


class CatBoostLike(Own):
    """As in CatBoost, `get_params` lists only what is set."""

    __module__ = "catboost.core"

    def __init__(self, depth=None, l2_leaf_reg=None): ...

    def get_params(self, deep=True):
        return {}


@pytest.mark.parametrize(
    ("model", "name", "low", "high", "is_whole"),
    [
        ("xgboost", "reg_alpha", 0, 1, False),
        (XGBRegressor(), "gamma", 0, 5, False),
        (XGBRegressor(), "max_depth", 2.0, 8.0, True),
        (XGBRegressor(), "lambda", 1, 9, False),
        ("random_forest", "max_features", 1, 5, True),
        (RandomForestRegressor(), "max_features", 0, 1, False),
        (RandomForestRegressor(), "n_estimators", 1e1, 1e3, True),
        (make_pipeline(StandardScaler(), Ridge(alpha=1)), "ridge__alpha", 1, 9, False),
        ("lightgbm", "min_data_in_leaf", 2, 50, True),
        (LGBMRegressor(), "lambda_l1", 0, 10, False),
        (make_pipeline(LGBMRegressor()), "lgbmregressor__max_bin", 15, 255, True),
        (LGBMRegressor(), "max_delta_step", 0, 10, False),
        (LGBMRegressor(), "bagging_freq", 0, 1, True),
        (LGBMRegressor(), "max_tree_output", 1, 9, False),
        (LGBMRegressor(), "nrounds", 10, 90, True),
        (RandomForestRegressor(), "max_samples", 20, 100, True),
        (CatBoostLike(), "depth", 4, 10, True),
        (CatBoostLike(), "l2_leaf_reg", 1, 10, False),
        (Own(), "share", 0, 1, False),
    ],
)
def test_a_range_has_the_type_of_its_parameter(model, name, low, high, is_whole):
    plan = plan_for(TABLE, model=model, space={name: {"low": low, "high": high}})
    assert plan.problem.space.dimensions[name].integer == is_whole
    assert not plan.table.notes


def test_whole_numbers_that_are_only_a_guess_are_named():
    plan = plan_for(TABLE, model=Own(), space={"size": {"low": 1, "high": 9}})
    assert plan.table.notes[0].startswith("size is searched in whole numbers")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lamda_l1", "Did you mean 'lambda_l1'"), ("eta", "Search learning_rate in its place")],
)
def test_a_name_that_lightgbm_would_ignore_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        plan_for(TABLE, model="lightgbm", space={name: [0.1, 0.5]})


def test_the_libraries_still_describe_their_parameters():
    assert declared_types(RandomForestRegressor(), "max_depth") == {Integral}
    assert lightgbm_spellings()["eta"][0] == "learning_rate"


def winner(plan, params):
    full = plan.problem.resource.high
    pickled, _ = plan.work.refit([(params, full)], np.arange(len(X)))
    return Predictor(**pickle.loads(pickled)).answer("predict", X), plan.work.own_params(
        params, full
    )


def test_a_preset_keeps_its_defaults_under_the_users_space():
    plan = plan_for(TABLE, model="linear", space={"l1_ratio": [0.9, 1.0]})
    answers, best = winner(plan, {"l1_ratio": 1.0})

    plain = make_pipeline(StandardScaler(), ElasticNet(**best)).fit(X, (Y - Y.mean()) / np.std(Y))
    assert answers == pytest.approx(plain.predict(X) * np.std(Y) + Y.mean())
    assert np.corrcoef(answers, Y)[0, 1] > 0.7


@pytest.mark.parametrize(
    ("model", "kind", "params", "strategy"),
    [
        ("lightgbm", LGBMRegressor, {"subsample": 0.5}, "random"),
        ("random_forest", RandomForestRegressor, {"max_depth": 2}, "asha"),
        ("xgboost", XGBRegressor, {"subsample": 0.5}, "asha"),
        (SGDRegressor(max_iter=27, random_state=0), None, {"alpha": 0.01}, "asha"),
    ],
)
def test_the_best_parameters_give_the_winner_on_a_plain_estimator(model, kind, params, strategy):
    space = {name: [value] for name, value in params.items()}
    plan = plan_for(TABLE, model=model, space=space, strategy=strategy, seed=3)
    answers, best = winner(plan, params)

    plain = kind(**best) if kind else model.set_params(**best)
    assert answers == pytest.approx(plain.fit(X, Y).predict(X))
    assert plan_for(TABLE, model=model, space=space, strategy=strategy, start=[best]).problem.starts


@pytest.mark.parametrize(
    ("model", "space", "resource"),
    [
        (SGDClassifier(), {"alpha": [0.1, 1]}, "iterations"),
        (SGDClassifier(class_weight="balanced"), {"alpha": [0.1, 1]}, "folds"),
        (SGDClassifier(), {"class_weight": [None, "balanced"]}, "folds"),
        (SGDClassifier(), {"early_stopping": [False, True]}, "folds"),
        (MLPClassifier(), {"solver": ["adam", "lbfgs"]}, "folds"),
        (LGBMClassifier(boosting_type="dart"), {"num_leaves": [4, 8]}, "folds"),
        (HistGradientBoostingClassifier(early_stopping=True), {"max_depth": [2, 3]}, "folds"),
        (GaussianNB(), {"var_smoothing": [0.1, 1]}, "folds"),
    ],
)
def test_partial_fit_is_used_only_where_it_stands_for_fit(model, space, resource):
    plan = plan_for(TABLE.assign(target=Y > 150), model=model, space=space, strategy="asha")
    assert plan.problem.resource.kind == resource


def test_a_presets_own_value_does_not_overrule_another_name_for_it():
    answers = [
        winner(plan_for(TABLE, model="xgboost", space={name: [0.01]}), {name: 0.01})[0]
        for name in ("eta", "learning_rate")
    ]
    assert answers[0] == pytest.approx(answers[1])
