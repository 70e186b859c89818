"""Fails when scikit-learn drops or changes a private name that this package uses."""

import inspect

import pytest
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import check_scoring, get_scorer, roc_auc_score
from sklearn.neural_network import MLPClassifier, MLPRegressor

from prefect_hpo.data import sklearn_private as private

OPTIONAL_SINCE_1_10 = "callback_params"
SIGNATURES = [
    (
        (HistGradientBoostingClassifier, HistGradientBoostingRegressor),
        {
            "_raw_predict": "self X n_threads",
            "_check_early_stopping_loss": "self raw_predictions y_train sample_weight_train "
            "raw_predictions_val y_val sample_weight_val n_threads",
        },
    ),
    (
        (MLPClassifier, MLPRegressor),
        {"_update_no_improvement_count": "self early_stopping X y sample_weight"},
    ),
    ((BaseEstimator,), {"_validate_params": "self"}),
    (
        (private.BaseSearchCV,),
        {
            "_get_scorers": "self",
            "_get_routed_params_for_fit": "self params",
            "_check_refit_for_multimetric": "self scores",
            "_format_results": "self candidate_params n_splits out more_results",
            "_select_best_index": "refit refit_metric results",
        },
    ),
    (
        (private,),
        {
            "_check_method_params": "X params indices",
            "fit_and_score": "estimator X y scorer train test verbose parameters fit_params "
            "score_params return_train_score return_parameters return_n_test_samples return_times "
            "return_estimator split_progress candidate_progress error_score caller callback_ctx",
        },
    ),
]


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [(owner, *each) for owners, known in SIGNATURES for owner in owners for each in known.items()],
)
def test_a_private_function_keeps_its_parameters(owner, name, parameters):
    found = list(inspect.signature(getattr(owner, name)).parameters)
    assert [each for each in found if each != OPTIONAL_SINCE_1_10] == parameters.split()


def test_scorers_keep_their_private_attributes():
    scorer = get_scorer("roc_auc")
    assert private.score_function(scorer) is roc_auc_score
    assert private.response_methods(scorer) == ("decision_function", "predict_proba")
    assert private.response_methods(get_scorer("r2")) == ("predict",)
    several = check_scoring(scoring=["r2", "accuracy"])
    assert set(private.unwrap_scorers(several)) == {"r2", "accuracy"}


def test_a_network_that_forgets_its_optimizer_takes_up_a_new_learning_rate():
    x, y = [[0.0], [1.0]], [0.0, 1.0]
    network = MLPRegressor(learning_rate_init=0.1, random_state=0).partial_fit(x, y)
    before = network.predict(x)
    private.forget_optimizer(network.set_params(learning_rate_init=1e-12))
    assert network.partial_fit(x, y).predict(x) == pytest.approx(before, abs=1e-6)
