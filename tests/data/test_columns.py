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


NEW_YORK = {"kind": "date", "zone": "America/New_York"}
GERMAN = {"kind": "number", "decimal": ",", "thousands": True, "dtype": "int64"}


@pytest.mark.parametrize(
    ("entry", "sent", "meant"),
    [
        (
            NEW_YORK,
            ["2024-01-20T10:00:00", "2024-01-20T15:00:00Z", "20 Jan 2024 10:00", 45311 + 10 / 24],
            [pd.Timestamp("2024-01-20 10:00")] * 4,
        ),
        (
            {"kind": "date", "date_order": "mdy"},
            ["01/02/2024", "25/01/2024", "20240103"],
            [pd.Timestamp(f"2024-01-{day}") for day in (2, 25, 3)],
        ),
        (GERMAN, ["250.000", "1,5", "0.5", " 7 ", 1.234], [250_000, 1.5, 0.5, 7, 1.234]),
        ({"kind": "number"}, ["1.234", "1,234.5", "true", 10**30], [1.234, 1234.5, 1, 1e30]),
        (learn(pd.Series(["01010", "94040"])), [1010, 1010.0, "2020"], ["01010", "01010", "02020"]),
        (learn(pd.Series(["NA", "DE"])), [None, " DE", "NA"], ["NA", "DE", "NA"]),
    ],
)
def test_a_value_means_the_same_alone_and_among_others(entry, sent, meant):
    def read(values):
        return conform(
            pd.DataFrame({"x": pd.Series(values, dtype=object)}), {"x": entry}
        ).x.tolist()

    assert read(sent) == meant
    assert [read([each])[0] for each in sent] == meant


@pytest.mark.parametrize(
    ("entry", "sent"), [({"kind": "number"}, "1,234"), ({**GERMAN, "dtype": "float64"}, "1.234")]
)
def test_text_with_two_meanings_is_refused(entry, sent):
    with pytest.raises(ValueError, match="more than one way"):
        conform(pd.DataFrame({"x": [sent]}), {"x": entry})
