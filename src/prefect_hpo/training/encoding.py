"""The preprocessing in front of an estimator. It is fitted inside each fold."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from prefect_hpo.study.presets import Encoding

MOST_NATIVE_CATEGORIES = 250
MOST_ONE_HOT_CATEGORIES = 50


def text_columns(inputs: pd.DataFrame) -> list[str]:
    return [name for name, dtype in inputs.dtypes.items() if dtype.kind != "f"]


def make_encoder(encoding: Encoding, inputs: pd.DataFrame, *, keeps_names: bool) -> Any:
    """An unfitted encoder that puts the categories first, or `None` for raw columns."""
    if encoding == "raw":
        return None
    texts = text_columns(inputs)
    categories: Any = OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        max_categories=MOST_ONE_HOT_CATEGORIES,
        sparse_output=False,
    )
    if encoding == "native":
        categories = OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=np.nan,
            max_categories=MOST_NATIVE_CATEGORIES,
        )
    numbers: Any = "passthrough"
    if encoding in ("filled", "scaled"):
        numbers = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    if encoding == "scaled":
        numbers = make_pipeline(numbers, StandardScaler())
    # A column that is empty in these rows teaches nothing, and some estimators refuse it.
    filled = [name for name in inputs.columns if name not in texts and inputs[name].notna().any()]
    encoder = ColumnTransformer(
        [("categories", categories, texts), ("numbers", numbers, filled)],
        verbose_feature_names_out=False,
    )
    return encoder.set_output(transform="pandas" if keeps_names else "default")
