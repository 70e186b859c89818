import numpy as np
import pandas as pd
import pytest
from helpers import churn_table, plan_for

from prefect_hpo.data.portable.columns import conform, learn


def schema_of(table):
    return {name: learn(table[name]) for name in table}


def test_rows_as_json_sends_them_conform_to_what_training_saw():
    trained = pd.DataFrame(
        {
            "Count": [1, 2],
            "flag": [True, False],
            "code": ["7", "x"],
            "paid": ["TRUE", "FALSE"],
            "at": pd.to_datetime(["2024-01-01 12:00", "2024-07-01 00:30"]).tz_localize(
                "Asia/Tokyo"
            ),
        }
    )
    sent = pd.DataFrame(
        {
            "at": ["2024-01-01T03:00:00Z", "2024-06-30T17:30:00+02:00"],
            "extra": 0,
            "paid": [True, False],
            "code": [7.0, "x"],
            "flag": ["true", 0],
            " count": ["1", 2.0],
        }
    )
    schema = schema_of(trained)
    pd.testing.assert_frame_equal(conform(sent, schema), conform(trained, schema))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"age": "old"}, "'age', row 1: 'old' is not a number"),
        ({"joined": "01/02/2024"}, "is not a date"),
        ({"joined": 2024001}, "is not a date"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_with_its_place(changes, message):
    table = churn_table(5)
    with pytest.raises(ValueError, match=message):
        conform(table.assign(**changes), schema_of(table))


def test_a_missing_column_is_named():
    with pytest.raises(ValueError, match="lack: plan"):
        conform(churn_table(5).drop(columns="plan"), schema_of(churn_table(5)))


def test_the_training_files_markers_for_a_gap_hold_for_new_rows(tmp_path):
    churn_table().fillna(-200).to_csv(path := tmp_path / "rows.csv", index=False)
    schema = plan_for(path, target="churn", read={"missing": -200}).table.dataset.schema

    new = conform(churn_table(2).assign(spend=[-200.0, 5.0], age=["-200", "30"]), schema)
    np.testing.assert_array_equal(new[["spend", "age"]], [[np.nan, np.nan], [5, 30]])
