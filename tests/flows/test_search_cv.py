import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import sklearn
from helpers import trial_runs
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from prefect_hpo import FlowSearchCV, InputError

X, Y = load_iris(return_X_y=True)
GRID = {"C": [1, 10, 100], "gamma": [0.01, 0.1]}
WEIGHTS = np.random.default_rng(0).exponential(size=len(Y))


def assert_same_search(ours, theirs):
    assert set(ours.cv_results_) == {*theirs.cv_results_, "state", "trial"}
    assert repr(ours.cv_results_["params"]) == repr(theirs.cv_results_["params"])
    for key, expected in theirs.cv_results_.items():
        if "_test_" in key or "_train_" in key:
            np.testing.assert_array_equal(ours.cv_results_[key], expected)
    assert (ours.best_index_, ours.n_splits_) == (theirs.best_index_, theirs.n_splits_)
    assert getattr(ours, "best_score_", None) == getattr(theirs, "best_score_", None)


def both(estimator, grid, x=X, y=Y, fit=None, **options):
    return [
        kind(estimator, param_grid=grid, **options).fit(x, y, **(fit or {}))
        for kind in (FlowSearchCV, GridSearchCV)
    ]


def test_a_real_flow_gives_grid_search_results_and_logs_them(name, client):
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "cv": GroupKFold(3)}
    options["return_train_score"] = True
    fit = {"groups": np.arange(150) % 7, "sample_weight": WEIGHTS}
    x = sparse.csr_matrix(X)

    ours = clone(FlowSearchCV(SVC(), GRID, name=name, n_jobs=2, **options)).fit(x, Y, **fit)

    theirs = GridSearchCV(SVC(), GRID, **options).fit(x, Y, **fit)
    assert_same_search(ours, theirs)
    assert (pickle.loads(pickle.dumps(ours)).predict(x) == theirs.predict(x)).all()
    logged = [run.data.metrics["score"] for run in trial_runs(client, ours.result_)]
    assert sorted(logged) == pytest.approx(sorted(theirs.cv_results_["mean_test_f1_macro"]))
    assert not client.search_registered_models(f"name = '{name}'")


def test_it_works_inside_cross_val_score_in_a_script_without_a_main_guard(tmp_path, shared_home):
    (tmp_path / "script.py").write_text(
        "from sklearn.datasets import load_iris\n"
        "from sklearn.model_selection import cross_val_score\n"
        "from sklearn.svm import SVC\n"
        "from prefect_hpo import FlowSearchCV\n"
        "class Mine(SVC): pass\n"
        "print('once')\n"
        "search = FlowSearchCV(Mine(), {'C': {'low': 0.1, 'high': 10}}, trials=3, workers=1)\n"
        "print(min(cross_val_score(search, *load_iris(return_X_y=True), cv=2)) > 0.8)\n"
    )
    ran = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("once\nTrue\n", "")


@pytest.mark.usefixtures("simulated")
class TestAgainstGridSearch:
    def test_a_list_of_grids_that_swap_steps(self):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", SVC())])
        grids = [
            {"model__C": [1, 0.1], "scale": ["passthrough", StandardScaler()]},
            {"model": [DecisionTreeClassifier(random_state=0)], "model__max_depth": [1, None]},
            {},
        ]
        assert_same_search(*both(pipeline, grids))

    def test_data_frames(self):
        frame = load_iris(as_frame=True).data
        for table in (frame, pl.from_pandas(frame)):
            ours, theirs = both(SVC(), GRID, x=table)
            assert_same_search(ours, theirs)
            assert list(ours.feature_names_in_) == list(frame)

    def test_a_precomputed_kernel(self):
        assert_same_search(*both(SVC(kernel="precomputed"), {"C": [0.01, 1]}, x=X @ X.T))

    def test_no_target(self):
        assert_same_search(*both(KMeans(random_state=0), {"n_clusters": [2, 3]}, y=None))

    def test_a_refit_rule_and_a_scorer_of_several_numbers(self):
        def scoring(model, x, y):
            return {"small": -model.C, "right": model.score(x, y)}

        assert_same_search(*both(SVC(), GRID, scoring=scoring, refit="right"))
        assert_same_search(*both(SVC(), GRID, refit=lambda results: 3))

    @pytest.mark.filterwarnings("ignore:One or more")
    def test_failed_fits(self):
        with pytest.warns(FitFailedWarning, match="1 of 2 trials failed.*'C' parameter"):
            ours = FlowSearchCV(SVC(), {"C": [-1, 1]}).fit(X, Y)
        with pytest.warns(FitFailedWarning):
            assert_same_search(ours, GridSearchCV(SVC(), {"C": [-1, 1]}).fit(X, Y))
        with pytest.raises(ValueError, match="'C' parameter"):
            FlowSearchCV(SVC(), {"C": [-1, 1]}, error_score="raise").fit(X, Y)

    def test_scikit_learns_nested_iris_figure(self):
        gaps = []
        for seed in range(30):
            folds = KFold(4, shuffle=True, random_state=seed)
            search = FlowSearchCV(SVC(), GRID, cv=folds)
            gaps.append(
                search.fit(X, Y).best_score_ - cross_val_score(search, X, Y, cv=folds).mean()
            )
        assert np.mean(gaps) == pytest.approx(0.007581, abs=5e-7)


@pytest.mark.parametrize("strategy", ["auto", "tpe", "asha", "hyperband", "irace"])
def test_the_best_score_is_always_over_every_fold(simulated, strategy):
    space = {"C": stats.loguniform(1e-3, 1e2), "gamma": stats.loguniform(1e-3, 10)}
    search = FlowSearchCV(SVC(), space, strategy=strategy, n_iter=12, random_state=1).fit(X, Y)

    results = search.cv_results_
    assert search.best_score_ == pytest.approx(cross_val_score(search.best_estimator_, X, Y).mean())
    assert (np.isnan(results["mean_test_score"]) == np.isnan(results["split4_test_score"])).all()
    assert results["state"][search.best_index_] == "complete"
    assert search.best_score_ > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a space"),
        ({"space": {"c": [1]}}, "Did you mean 'C'"),
        ({"space": GRID, "n_iter": 2, "trials": 3}, "mean the same"),
        ({"space": GRID, "strategy": "pbt"}, "Use tune"),
        ({"space": GRID, "strategy": "irace", "cv": KFold()}, "cv must be a number"),
    ],
)
def test_bad_input_is_refused(simulated, options, message):
    with pytest.raises(InputError, match=message):
        FlowSearchCV(SVC(), **options).fit(X, Y)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        FlowSearchCV(LogisticRegression(), {"C": [0.1, 1.0]}, cv=2),
        FlowSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, cv=2),
    ]
)
def test_scikit_learns_estimator_checks(simulated, estimator, check):
    check(estimator)


def test_metadata_routing_and_the_configuration_reach_the_workers(shared_home):
    x, y = load_iris(return_X_y=True, as_frame=True)
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        last = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        scale = StandardScaler().set_fit_request(sample_weight=False)
        by_name = make_column_transformer(("passthrough", [x.columns[0]]))
        pipe = Pipeline([("scale", scale), ("pick", by_name), ("last", last)])
        options = {"cv": KFold(3, shuffle=True, random_state=0)}
        ours, theirs = both(
            pipe, {"last__alpha": [1]}, x, y, {"sample_weight": WEIGHTS**4}, **options
        )
    assert_same_search(ours, theirs)
