"""The user's own estimators, scorers and splitters give what they give in scikit-learn by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import plan_for
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, metrics
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFECV
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBRegressor

from prefect_hpo import InputError
from prefect_hpo.core.jobs import Job
from prefect_hpo.data.portable.predictor import Predictor

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 120


def features(rng):
    when = pd.Timestamp("2024-11-03", tz="America/New_York")
    return pd.DataFrame(
        {
            "amount": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(size=ROWS)),
            "grade": pd.Categorical(rng.integers(1, 13, ROWS), range(1, 13), ordered=True),
            " review": rng.choice(["", "late box", " lovely  box ", "NA"], ROWS),
            "when": when + pd.to_timedelta(rng.integers(0, 300, ROWS), "min"),
            "wait": pd.to_timedelta(rng.integers(0, 99, ROWS), "h"),
            "account": 2**60 + rng.integers(0, 9, ROWS),
        }
    )


def from_own_types(x):
    offset = x["when"].map(lambda time: time.utcoffset().total_seconds() / 3600)
    return np.c_[x["when"].dt.hour, offset, x["wait"].dt.days, x["account"] % 2]


def columns(by_position):
    amount = make_pipeline(SimpleImputer(), StandardScaler())
    return make_column_transformer(
        (amount, [0] if by_position else ["amount"]),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["grade"]),
        (TfidfVectorizer(), " review") if by_position else (OneHotEncoder(), [" review"]),
        (FunctionTransformer(from_own_types), ["when", "wait", "account"]),
        sparse_threshold=0,
    )


def requesting(estimator, weighted):
    return estimator.set_fit_request(sample_weight=weighted)


WRAPPERS = {
    "none": (lambda pipe: pipe,) * 2,
    "inner folds": (
        lambda pipe: selection.GridSearchCV(pipe, {"verbose": [False]}, cv=2, scoring="r2"),
        lambda pipe: CalibratedClassifierCV(pipe, cv=2),
    ),
    "around": (
        lambda pipe: TransformedTargetRegressor(pipe, transformer=StandardScaler()),
        lambda pipe: ensemble.VotingClassifier([("a", pipe), ("b", clone(pipe))], voting="soft"),
    ),
}
SPLITTERS = {
    "shuffled": lambda rng: selection.KFold(2, shuffle=True, random_state=0),
    "fixed": lambda rng: selection.PredefinedSplit(rng.integers(-1, 2, ROWS)),
    "groups": lambda rng: selection.GroupKFold(2),
}


def cost(estimator, x, y, sample_weight=None):
    """A scorer that reads the user's own columns and labels, and the rows' positions."""
    assert x.index.equals(y.index)
    return -np.average(
        (estimator.predict(x) != y) * x["grade"].cat.codes * x.index, weights=sample_weight
    )


def fold_scores(plan, params=None):
    result, _ = plan.work.run(Job(0, 0, params or {}), None)
    return [-loss for loss in result.fold_losses]


def refitted(plan, params=None, budget=1):
    rows = np.arange(len(plan.table.dataset))
    return Predictor(**pickle.loads(plan.work.refit([(params or {}, budget)], rows)[0]))


@settings(max_examples=18, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    labels=st.sampled_from([None, ["no", "yes"], [7, 3], [False, True]]),
    wrapper=st.sampled_from(list(WRAPPERS)),
    splitter=st.sampled_from(list(SPLITTERS)),
    is_weighted=st.booleans(),
    by_position=st.booleans(),
    scorer=st.integers(0, 2),
)
def test_scores_and_predictions_are_those_by_hand(
    seed, labels, wrapper, splitter, is_weighted, by_position, scorer
):
    rng = np.random.default_rng(seed)
    x, cv = features(rng), SPLITTERS[splitter](rng)
    y = x["grade"].astype(int) / 4 + rng.normal(size=ROWS)
    y = y if labels is None else pd.Series(np.array(labels)[(y > y.median()).astype(int)])
    weights = rng.exponential(size=ROWS) if is_weighted else None
    groups = rng.integers(8, 14, ROWS) if splitter == "groups" else None
    pipe = make_pipeline(columns(by_position), Ridge() if labels is None else LogisticRegression())
    model = WRAPPERS[wrapper][labels is not None](pipe)
    if groups is not None and hasattr(model, "cv"):
        model.cv = selection.GroupKFold(2)
    if labels is None:
        metric = ["r2", metrics.make_scorer(metrics.mean_pinball_loss, alpha=0.8), "r2"][scorer]
    else:
        metric = ["neg_log_loss", metrics.make_scorer(metrics.f1_score, pos_label=labels[0]), cost][
            scorer
        ]
    roles = {"w": weights, "g": groups}
    table = x.assign(target=y, **{name: v for name, v in roles.items() if v is not None})
    named = {"weight": "w" if is_weighted else None, "group": None if groups is None else "g"}

    plan = plan_for(table, model=model, metric=metric, cv=cv, holdout=0, register=False, **named)
    ours, predictor = fold_scores(plan), refitted(plan)

    def by_hand(rows):
        fitted, given = clone(model), {}
        for part in [fitted, *fitted.get_params().values()]:
            if isinstance(part, Ridge | LogisticRegression | StandardScaler):
                requesting(part, not isinstance(part, StandardScaler))
        if isinstance(fitted, selection.GridSearchCV):
            fitted.scoring = metrics.get_scorer("r2").set_score_request(sample_weight=True)
        given |= {"sample_weight": weights[rows]} if is_weighted else {}
        given |= {"groups": groups[rows]} if groups is not None and hasattr(model, "cv") else {}
        return fitted.fit(x.iloc[rows], y[rows], **given)

    with sklearn.config_context(enable_metadata_routing=True):
        expected = [
            metrics.get_scorer(metric)(
                by_hand(a), x.iloc[b], y[b], sample_weight=weights[b] if is_weighted else None
            )
            for a, b in cv.split(x, y, groups)
        ]
        method = "predict" if labels is None else "predict_proba"
        answers = getattr(by_hand(np.arange(ROWS)), method)(x)
    assert ours == pytest.approx(expected)
    assert predictor.answer(method, x) == pytest.approx(answers)


def plain_table(seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "region": pd.Categorical(rng.choice(["n", "s", "w"], 300)),
            "income": rng.uniform(0, 10, 300),
            "rooms": rng.integers(1, 6, 300),
        }
    )
    return x, x.income + 3 * np.sin(2 * x.income) + 5 * (x.region == "s") + x.rooms


BOOSTERS = [
    XGBRegressor(n_estimators=9, monotone_constraints=(0, 1, 0), enable_categorical=True),
    XGBRegressor(n_estimators=9, monotone_constraints={"income": 1}, enable_categorical=True),
    LGBMRegressor(n_estimators=9, monotone_constraints=[0, 1, 0], verbose=-1, random_state=0),
    ensemble.HistGradientBoostingRegressor(max_iter=9, monotonic_cst=[0, 1, 0]),
    ensemble.HistGradientBoostingRegressor(max_iter=9, categorical_features=["region", "rooms"]),
]


@pytest.mark.parametrize("model", BOOSTERS)
def test_a_bare_estimator_that_takes_categoricals_gets_them(model):
    x, y = plain_table()
    predictor = refitted(plan_for(x.assign(target=y), model=model))
    expected = clone(model).fit(x, y).predict(x)

    assert predictor.answer("predict", x) == pytest.approx(expected)
    assert predictor.answer("predict", x.to_dict("records")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "space"),
    [
        (ensemble.RandomForestRegressor(9, monotonic_cst=[0, 0, 0, 0, 1, 0]), None),
        (LGBMRegressor(n_estimators=30, monotone_constraints=[0, 0, 0, 0, 1, 0], verbose=-1), None),
        ("xgboost", {"monotone_constraints": [(0, 0, 0, 0, 1, 0)]}),
        ("hist_gradient_boosting", {"monotonic_cst": [{"income": 1}]}),
    ],
)
def test_a_constraint_stays_on_its_column_beside_others_that_are_encoded(model, space):
    x, y = plain_table()
    days = pd.date_range("2024-01-01", periods=len(x))
    first = pd.DataFrame({"id": [f"row {n}" for n in x.index], "day": days, "empty": np.nan})
    x = first.join(x.astype({"region": str}))
    plan = plan_for(x.assign(target=y), model=model, space=space)
    sweep = x.iloc[[0] * 99].assign(income=np.linspace(0, 10, 99))

    rises = np.diff(refitted(plan, plan.problem.space.adapt({})).answer("predict", sweep))
    assert rises.min() >= 0
    assert rises.sum() > 5


class Witness(RegressorMixin, BaseEstimator):
    def fit(self, x, y, groups=None):
        self.seen_ = x.dtypes.astype(str).to_dict(), groups
        return self

    def predict(self, x):
        return np.zeros(len(x))


def test_an_estimator_gets_its_groups_and_its_numbers_in_their_types():
    x, y = plain_table()
    x = x.assign(flag=x.rooms > 2, single=x.income.astype("float32"))
    table = x.assign(target=y, shop=np.arange(len(x)) % 30)
    types, groups = refitted(plan_for(table, model=Witness(), group="shop")).estimator.seen_

    assert list(types.values())[:5] == ["float64", "float64", "int64", "bool", "float32"]
    assert list(types) == ["region_n", "income", "rooms", "flag", "single", "region_s", "region_w"]
    assert groups.tolist() == table.shop.tolist()
    voting = ensemble.VotingRegressor([("a", Witness())])
    inner = refitted(plan_for(table, model=voting, group="shop")).estimator.estimators_[0]
    assert inner.seen_[1].tolist() == table.shop.tolist()


def test_a_splitter_that_knows_rows_by_position_scores_those_rows():
    x, y = plain_table()
    folds = np.random.default_rng(0).integers(0, 3, len(x))
    table = x.assign(target=y.mask(x.index % 7 == 5))
    plan = plan_for(table, model=Ridge(), cv=selection.PredefinedSplit(folds))

    places, split = plan.table.numbers - 1, plan.table.folds.split
    for fold, (train, scored) in enumerate(plan.table.folds):
        assert set(folds[places[scored]]) == {fold}
        assert sorted([*train, *scored]) == list(split.search)


class ByYear(selection.BaseCrossValidator):
    def get_n_splits(self, X=None, y=None, groups=None):
        return 2

    def split(self, X, y=None, groups=None):
        years = X["rooms"].to_numpy() if groups is None else groups
        for year in np.unique(years)[-2:]:
            yield years < year, years == year


def test_a_splitter_gets_the_groups_own_values():
    x, y = plain_table()
    table = x.assign(target=y, year=x.index % 12)
    plan = plan_for(table, model=Ridge(), group="year", cv=ByYear(), holdout=0, register=False)
    assert [set(table.year[scored]) for _, scored in plan.table.folds] == [{10}, {11}]


def test_the_gap_reaches_a_splitter_and_a_wrappers_folds():
    x, y = plain_table()
    table, cuts = x.assign(target=y, step=x.index[::-1]), []

    class Noting(RidgeCV):
        __module__ = "sklearn.noting"

        def fit(self, X, y):
            cuts.extend(X.step.iloc[b].min() - X.step.iloc[a].max() for a, b in self.cv)
            return super().fit(X, y)

    plan = plan_for(table, model=Noting(cv=2), time="step", gap=9, cv=selection.TimeSeriesSplit(2))
    fold_scores(plan)
    assert [table.step[b].min() - table.step[a].max() for a, b in plan.table.folds] == [10, 10]
    assert cuts == [10] * 4


STACK = ensemble.StackingRegressor([("a", Ridge())])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cv": selection.TimeSeriesSplit(3)}, "holdout would be shuffled. Set data.time"),
        ({"model": RidgeCV(cv=selection.TimeSeriesSplit(2))}, "holdout would be shuffled"),
        (
            {"model": ensemble.GradientBoostingRegressor(n_iter_no_change=3), "time": "step"},
            "future",
        ),
        ({"cv": ByYear()}, "holdout would be shuffled"),
        ({"cv": ByYear(), "group": "shop"}, "holdout would be shuffled"),
        ({"cv": selection.KFold(3), "time": "step"}, "KFold trains on rows later"),
        ({"cv": selection.KFold(3), "group": "shop"}, "KFold puts rows of one group on both"),
        ({"model": RidgeCV(cv=selection.KFold(3)), "group": "shop"}, "cv of RidgeCV: KFold puts"),
        ({"model": STACK, "time": "step"}, "StackingRegressor predicts early rows"),
        ({"model": ensemble.BaggingRegressor(RidgeCV()), "group": "shop"}, "cannot reach"),
    ],
)
def test_a_role_that_would_be_ignored_is_refused(options, cause):
    x, y = plain_table()
    table = x.assign(target=y, step=x.index, shop=x.index % 30)
    with pytest.raises(InputError, match=cause):
        plan_for(table, **{"model": Ridge(), **options})


def classes_table(labels=(1, 2)):
    x, y = plain_table()
    noisy = y + np.random.default_rng(1).normal(0, 3, len(y))
    return x[["income", "rooms"]].assign(target=np.where(noisy > 13, labels[1], labels[0]))


def mean_chance(truth, chances, pos_label=None):
    return chances.mean()


def own_auc(truth, chances):
    return metrics.roc_auc_score(truth, chances)


@pytest.mark.parametrize("positive", [1, 2])
def test_the_positive_class_reaches_scorers_and_wrappers(positive):
    table, options = classes_table(), {"positive": positive, "cv": 2}
    x, y = table.drop(columns="target"), table.target
    own = metrics.make_scorer(metrics.f1_score, pos_label=positive)
    chance = metrics.make_scorer(mean_chance, response_method="predict_proba")
    plan = plan_for(
        table, model=LogisticRegression(), metric=metrics.make_scorer(metrics.f1_score), **options
    )
    folds = list(plan.table.folds)
    expected = selection.cross_val_score(LogisticRegression(), x, y, scoring=own, cv=folds)
    assert fold_scores(plan) == pytest.approx(expected)

    plan = plan_for(table, model=LogisticRegression(), metric=chance, **options)
    assert np.mean(fold_scores(plan)) == pytest.approx((y == positive).mean(), abs=0.05)

    tuned = selection.TunedThresholdClassifierCV(LogisticRegression(), scoring="f1", cv=2)
    ours = refitted(plan_for(table, model=tuned, **options)).estimator
    assert ours.best_threshold_ == tuned.set_params(scoring=own).fit(x, y).best_threshold_


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": metrics.make_scorer(metrics.f1_score, pos_label=2)}, "has pos_label=2"),
        ({"metric": cost}, "cost has no argument `pos_label`"),
        ({"metric": metrics.make_scorer(own_auc, response_method="predict_proba")}, "cannot reach"),
        ({"metric": "positive_likelihood_ratio"}, "cannot reach"),
        (
            {"model": CalibratedClassifierCV(KNeighborsClassifier()), "weight": "rooms"},
            "KNeighborsClassifier takes no weights",
        ),
    ],
)
def test_a_class_or_weight_that_cannot_reach_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan_for(classes_table(), **{"model": LogisticRegression(), "positive": 1, **options})


@pytest.mark.parametrize("model", ["linear", LGBMClassifier(n_estimators=30, verbose=-1)])
def test_fractions_stay_the_classes_that_they_are(model):
    table = classes_table((2.5, 10.5))
    plan = plan_for(table, model=model, metric="recall")
    answers = refitted(plan, plan.problem.starts[0]).answer("predict", table)

    assert "recall is for the class 10.5 (data.positive)." in plan.table.notes
    assert np.mean(answers == table.target) > 0.75


def test_the_users_own_routing_is_followed_and_the_configuration_is_kept():
    x, y = plain_table()
    x = x[["income", "rooms"]]
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        by_name = make_column_transformer((requesting(StandardScaler(), True), ["income"]))
        pipe = make_pipeline(SimpleImputer(), by_name, requesting(Ridge(alpha=999), True))
        predictor = refitted(plan_for(x.assign(target=y, w=x.income**3), model=pipe, weight="w"))
        expected = pipe.fit(x, y, sample_weight=x.income**3).predict(x)
    assert predictor.answer("predict", x) == pytest.approx(expected)


@pytest.mark.parametrize(
    "wrap", [OneVsRestClassifier, lambda inner: RFECV(inner, min_features_to_select=2)]
)
def test_weights_pass_through_wrappers_that_only_route(wrap):
    table = classes_table()
    x, weights = table.drop(columns="target"), table.income**3
    predictor = refitted(
        plan_for(table.assign(w=weights), model=wrap(LogisticRegression()), weight="w")
    )
    expected = LogisticRegression().fit(x, table.target, weights).predict_proba(x)
    assert predictor.answer("predict_proba", x) == pytest.approx(expected, abs=1e-3)
