"""What training learns of how a table was written, and the text in tables that came typed."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.reading import read_source, typed_text
from prefect_hpo.study.sources import ReadOptions, SqlSource

AMOUNTS = [f"{number}.5" for number in range(20)]


@pytest.fixture
def read(tmp_path):
    def read(content, as_plain=(), **options):
        (tmp_path / "t.csv").write_text(content)
        return read_source(str(tmp_path / "t.csv"), ReadOptions(**options), as_plain=as_plain)

    return read


def typed(values, dtype="str", **options):
    frame = pd.DataFrame({"x": pd.Series(values, dtype=dtype)})
    return typed_text(frame, ReadOptions(**options), ["x"])[0].get("x")


def test_spellings_are_shown_by_a_column_or_its_neighbours(read):
    _, spellings = read("a;n;d;e;w\n0,5;1;31/01/2024;01/02/2024;x\n1,5;2;30/01/2024;;y\n")
    assert spellings == {
        "a": {"decimal": ",", "worded": True},
        "n": {"decimal": ","},
        "d": {"date_order": "dmy"},
        "e": {"date_order": "dmy"},
    }
    assert read("n,d\n1,2024-01-02\n")[1] == {}
    assert read("n,w\n1,x\n", decimal=",")[1] == {"n": {"decimal": ","}}


@pytest.mark.parametrize(
    ("cell", "is_worded"),
    [
        *((cell, False) for cell in ["", "NA", "nan", "1e3", " 2", "+2"]),
        *((cell, True) for cell in ["?", " ", "-", "-200", '"1,234.5"']),
    ],
)
def test_worded_numbers(read, cell, is_worded):
    _, spellings = read(f"x,y\n1.5,a\n{cell},b\n", missing=-200)
    assert spellings["x"].get("worded", False) == is_worded


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "-20"], "i"),
        (["1.5", "2"], "f"),
        (["2024-01-02", "2024-02-03"], "M"),
        *((["1", odd], "O") for odd in ["007", "", "NA", "1e3", "9" * 30]),
        (["01/02/2024", "02/03/2024"], "O"),
        (["2024-01-02", "NA"], "O"),
        ([*AMOUNTS, "lost"], "O"),
    ],
)
def test_a_plain_column_is_typed_only_beyond_doubt(read, cells, kind):
    table, _ = read("g,y\n" + "".join(f"{cell},a\n" for cell in cells), as_plain=["G"], header=1)
    assert table["g"].dtype.kind == kind


def test_a_databases_own_numbers_ignore_the_decimal_mark(tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as connection, connection:
        connection.execute("create table t (x)")
        connection.executemany("insert into t values (?)", [(1.234,), ("2,5",)])
    source = SqlSource(query="select * from t", connection=f"sqlite:///{tmp_path}/t.db")
    assert read_source(source, ReadOptions(decimal=","))[0]["x"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("dtype", ["str", "string", object])
def test_amounts_with_blanks_are_typed_under_the_frames_index(dtype):
    frame = pd.DataFrame(
        {"x": [" ", None, *AMOUNTS], "day": "31/01/2024"}, range(44, 0, -2), dtype=dtype
    )
    before = frame.copy()
    columns, spellings = typed_text(frame, ReadOptions(), ["x", "day"])
    assert columns["x"].dropna().to_dict() == {40 - 2 * at: at + 0.5 for at in range(20)}
    assert set(columns["day"]) == {pd.Timestamp("2024-01-31")}
    assert spellings == {"x": {"decimal": ".", "worded": True}, "day": {"date_order": "dmy"}}
    assert_frame_equal(frame, before)


def test_text_that_was_meant_stays_text():
    codes = [str(code) for code in range(10000, 10020)]
    for values in (["1", "2", "3"] * 9, ["007", *codes], codes, [None, *codes], ["a", "b"], [" "]):
        assert typed(values) is None
    assert typed(AMOUNTS, "category") is None
    assert typed([1, *AMOUNTS], object) is None
    assert typed(AMOUNTS, text="x") is None
    assert typed([*codes, " "]).max() == 10019


def test_a_frame_has_a_files_refusals_and_remedies():
    with pytest.raises(InputError, match=r"row 21: 'lost'.*data\.read\.missing"):
        typed([*AMOUNTS, "lost"])
    assert typed([*AMOUNTS, "lost"], missing="lost").count() == 20
    with pytest.raises(InputError, match=r"data\.read\.date_order"):
        typed(["01/02/2024"])
    assert typed(["01/02/2024"], date_order="mdy")[0] == pd.Timestamp("2024-01-02")


def test_a_table_from_a_file_has_nothing_left_to_type(read):
    rows = [f"00{at},{at % 3}+,{'9' * 30}{at},{at}.5,1.2.{at}\n" for at in range(20)]
    table, _ = read("a,b,c,d,e\n" + "".join(rows))
    assert typed_text(table, ReadOptions(), table.columns) == ({}, {})
