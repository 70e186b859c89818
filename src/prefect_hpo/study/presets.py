"""Ready models, each with a search space and the preprocessing that suits it."""

from dataclasses import dataclass, field
from typing import Any, Literal

# native: category codes for the estimator to split on. one_hot: gaps are left for the estimator.
# filled: gaps get the median. scaled: filled and standardised. raw: the columns as they are.
Encoding = Literal["native", "one_hot", "filled", "scaled", "raw"]


def _log(low: float, high: float, **more: Any) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True, **more}


@dataclass(frozen=True)
class Preset:
    """A ready model. `first` is tried first, where it differs from the estimator's defaults.

    A model that `averages` its trees can only gain from more of them. One that `has_batches`
    gets a batch size that suits the number of rows.
    """

    classifier: str
    regressor: str
    encoding: Encoding
    space: dict[str, Any]
    regressor_space: dict[str, Any] | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    first: dict[str, Any] = field(default_factory=dict)
    scales_target: bool = False
    averages: bool = False
    has_batches: bool = False
    is_random: bool = True
    extra: str | None = None


def _forest(name: str) -> Preset:
    space = {
        "n_estimators": _log(100, 300),
        "max_features": {"low": 0.1, "high": 1.0},
        "min_samples_leaf": _log(1, 32),
    }
    return Preset(
        f"sklearn.ensemble:{name}Classifier",
        f"sklearn.ensemble:{name}Regressor",
        "one_hot",
        space={**space, "criterion": ["gini", "entropy"]},
        regressor_space=space,
        averages=True,
    )


_SVM_SPACE = {"C": _log(0.03, 1000.0), "gamma": _log(1e-4, 3.0)}

PRESETS = {
    "hist_gradient_boosting": Preset(
        "sklearn.ensemble:HistGradientBoostingClassifier",
        "sklearn.ensemble:HistGradientBoostingRegressor",
        "native",
        {
            "max_iter": _log(30, 500),
            "learning_rate": _log(0.01, 0.4),
            "max_leaf_nodes": _log(4, 128),
            "min_samples_leaf": _log(2, 100),
            "l2_regularization": _log(1e-3, 30.0),
            "max_features": {"low": 0.2, "high": 1.0},
        },
        # Its own early stopping would score on shuffled rows, across time and groups.
        fixed={"early_stopping": False},
    ),
    "random_forest": _forest("RandomForest"),
    "extra_trees": _forest("ExtraTrees"),
    "linear": Preset(
        "sklearn.linear_model:LogisticRegression",
        "sklearn.linear_model:ElasticNet",
        "scaled",
        {"C": _log(1e-4, 1e4)},
        regressor_space={"alpha": _log(1e-5, 1.0), "l1_ratio": {"low": 0.01, "high": 1.0}},
        fixed={"max_iter": 1000},
        first={"alpha": 1e-3},
        is_random=False,
        scales_target=True,
    ),
    "svm": Preset(
        "sklearn.svm:SVC",
        "sklearn.svm:SVR",
        "scaled",
        _SVM_SPACE,
        regressor_space={**_SVM_SPACE, "C": _log(0.03, 100.0), "epsilon": _log(0.01, 0.5)},
        is_random=False,
        scales_target=True,
    ),
    "knn": Preset(
        "sklearn.neighbors:KNeighborsClassifier",
        "sklearn.neighbors:KNeighborsRegressor",
        "scaled",
        {"n_neighbors": _log(1, 100), "weights": ["uniform", "distance"], "p": [1, 2]},
    ),
    "mlp": Preset(
        "sklearn.neural_network:MLPClassifier",
        "sklearn.neural_network:MLPRegressor",
        "scaled",
        {
            "max_iter": _log(10, 200),
            "hidden_layer_sizes": [(32,), (100,), (64, 64), (128, 128)],
            "learning_rate_init": _log(1e-4, 0.03),
            "alpha": _log(1e-6, 3.0),
        },
        scales_target=True,
        has_batches=True,
    ),
    "lightgbm": Preset(
        "lightgbm:LGBMClassifier",
        "lightgbm:LGBMRegressor",
        "one_hot",
        {
            "n_estimators": _log(30, 800),
            "learning_rate": _log(0.01, 0.4),
            "num_leaves": _log(4, 128),
            "min_child_samples": _log(2, 100),
            "reg_lambda": _log(1e-3, 30.0),
            "colsample_bytree": {"low": 0.3, "high": 1.0},
            "subsample": {"low": 0.5, "high": 1.0},
        },
        fixed={"verbose": -1, "subsample_freq": 1},
        extra="lightgbm",
    ),
    "xgboost": Preset(
        "xgboost:XGBClassifier",
        "xgboost:XGBRegressor",
        "one_hot",
        {
            "n_estimators": _log(30, 800),
            "learning_rate": _log(0.01, 0.4),
            "max_depth": {"low": 2, "high": 10},
            "min_child_weight": _log(0.1, 30.0),
            "reg_lambda": _log(1e-3, 30.0),
            "colsample_bytree": {"low": 0.3, "high": 1.0},
            "subsample": {"low": 0.5, "high": 1.0},
        },
        first={
            "n_estimators": 100,
            "learning_rate": 0.3,
            "max_depth": 6,
            "min_child_weight": 1.0,
            "reg_lambda": 1.0,
            "colsample_bytree": 1.0,
            "subsample": 1.0,
        },
        extra="xgboost",
    ),
}
