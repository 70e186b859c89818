"""Formats other than CSV, and sources other than one local file."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from pandas.testing import assert_frame_equal

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.reading import read_table
from prefect_hpo.study.sources import ReadOptions, SqlSource

LONG_ID = 2**53 + 1
NAMES = ["code", "amount", "count", "paid", "day"]
ROWS = [["007", 1.234, 3, True, date(2024, 1, 2)], ["NA", None, 4, False, date(2024, 2, 1)]]
TRUTH = pd.DataFrame(ROWS, columns=NAMES).astype({"day": "datetime64[us]"})


@pytest.fixture
def read(tmp_path):
    def read(source, as_text=(), **options):
        return read_table(source, ReadOptions(**options), folder=str(tmp_path), as_text=as_text)

    return read


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_xlsx_with_a_title_and_a_cover_sheet(tmp_path, read):
    write_workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=[["Sales"], [], NAMES, *ROWS])
    assert_frame_equal(read("t.xlsx"), TRUTH)
    assert read("t.xlsx", as_text=["count"])["count"].tolist() == ["3", "4"]
    assert_frame_equal(read("t.xlsx", decimal=","), TRUTH)


def test_xls(tmp_path, read):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for line, row in enumerate([NAMES, *ROWS]):
        for at, cell in enumerate(row):
            style = "YYYY-MM-DD" if isinstance(cell, date) else "General"
            sheet.write(line, at, cell, xlwt.easyxf(num_format_str=style))
    book.save(tmp_path / "t.xls")
    assert_frame_equal(read("t.xls"), TRUTH)


def test_two_tables_in_a_workbook_need_a_sheet(tmp_path, read):
    write_workbook(tmp_path / "t.xlsx", Old=[["a", "b"], [1, 2]], New=[NAMES, *ROWS])
    with pytest.raises(InputError, match=r"data\.read\.sheet"):
        read("t.xlsx")
    with pytest.raises(InputError, match="Did you mean 'New'"):
        read("t.xlsx", sheet="new")
    assert_frame_equal(read("t.xlsx", sheet="New"), TRUTH)


def test_json_lines_and_arrays(tmp_path, read):
    records = [json.dumps(dict(zip(NAMES, row, strict=True)), default=str) for row in ROWS]
    (tmp_path / "t.jsonl").write_text("\n\n".join(records))
    (tmp_path / "t.json").write_text(f"[{','.join(records)}]")
    assert_frame_equal(read("t.jsonl"), TRUTH)
    assert_frame_equal(read("t.json"), TRUTH)


def test_json_gaps_keep_long_ids_and_booleans(tmp_path, read):
    (tmp_path / "t.jsonl").write_text(f'{{"id": {LONG_ID}, "ok": true}}\n{{"word": "true"}}')
    table = read("t.jsonl")
    assert table.dtypes.tolist() == ["Int64", "boolean", "str"]
    assert int(table["id"][0]) == LONG_ID


def test_bad_json_names_the_line(tmp_path, read):
    (tmp_path / "t.jsonl").write_text('{"a": 1}\n{"a": 2')
    with pytest.raises(InputError, match="line 2 is not valid JSON"):
        read("t.jsonl")


def test_parquet_keeps_its_types_and_a_named_index(tmp_path, read):
    TRUTH.set_index("day").to_parquet(tmp_path / "named.parquet")
    TRUTH.set_axis(["x", "y"]).to_parquet(tmp_path / "unnamed.parquet")
    assert_frame_equal(read("named.parquet"), TRUTH)
    assert_frame_equal(read("unnamed.parquet", as_text=["count"]), TRUTH)
    with pytest.raises(InputError, match=r"data\.read\.skip does not apply to Parquet"):
        read("named.parquet", skip=1)
    assert read("named.parquet", decimal=",", missing=3)["count"].isna().tolist() == [True, False]


def test_parquet_types_that_models_cannot_take(tmp_path, read):
    columns = {"id": [LONG_ID, None], "price": [Decimal("1.50"), None], "ok": [True, None]}
    pq.write_table(pa.table({**columns, "day": [date(2024, 1, 2), None]}), tmp_path / "t.parquet")
    table = read("t.parquet")
    assert [table[name][0] for name in table] == [LONG_ID, 1.5, True, datetime(2024, 1, 2)]
    assert [dtype.kind for dtype in table.dtypes] == ["i", "f", "b", "M"]


def test_a_glob_is_sorted_and_typed_as_one_table(tmp_path, read):
    (tmp_path / "b.csv").write_text("Day,code\n25/02/2024,007\n")
    (tmp_path / "a.csv").write_text("code,day\n12,01/02/2024\n")
    (tmp_path / "c.csv").write_text("code,day\n")
    assert read("*.csv").to_dict("list") == {
        "code": ["12", "007"],
        "day": [datetime(2024, 2, 1), datetime(2024, 2, 25)],
    }


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("x,z\n1,2\n", r"different columns: \['y', 'z'\]"),
        ("x;y\n1;2\n", "another format or separator"),
        ("x,y\n4.5,2\noops,2\n", r"b\.csv, line 3: 'oops'"),
    ],
)
def test_a_glob_names_the_odd_file(tmp_path, read, second, cause):
    (tmp_path / "a.csv").write_text("x,y\n1.5,2\n2.5,2\n")
    (tmp_path / "b.csv").write_text(second)
    with pytest.raises(InputError, match=cause):
        read("*.csv")


def test_parquet_files_must_agree_on_types(tmp_path, read):
    for name, values in {"a": [1], "b": [2.5], "c": [None], "d": ["3"]}.items():
        pq.write_table(pa.table({"x": values}), tmp_path / f"{name}.parquet")
    assert_frame_equal(read("[abc].parquet"), pd.DataFrame({"x": [1, 2.5, np.nan]}))
    with pytest.raises(InputError, match=r"numbers in .*a\.parquet but text in .*d\.parquet"):
        read("*.parquet")


def test_paths(tmp_path, read, monkeypatch):
    (tmp_path / "t [1].csv").write_text("x\n1\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in ["t [1].csv", "~/t [1].csv", "${HOME}/t [1].csv", tmp_path / "t [1].csv"]:
        assert read(source)["x"].tolist() == [1]
    with pytest.raises(InputError, match=r"no file gone\.csv"):
        read("gone.csv")
    with pytest.raises(InputError, match="is a folder"):
        read(".")


def test_fsspec_url(read):
    fsspec.filesystem("memory").pipe({"/reading/b.csv": b"x\n2\n", "/reading/a.csv": b"x\n1\n"})
    assert read("memory://reading/*.csv")["x"].tolist() == [1, 2]


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("create table t (id, zip, day, amount, note)")
        rows = [(LONG_ID, "12", "2024-01-02", 1.5, "5% :off"), (None, "34", "2024-02-01", "", "x")]
        connection.executemany("insert into t values (?, ?, ?, ?, ?)", rows)
    return lambda query: SqlSource(query=query, connection="sqlite:///shop.db")


def test_sql(read, database):
    table = read(database("select * from t where note in ('5% :off', 'x')"), missing="x")
    assert table.dtypes.tolist() == ["Int64", "str", "datetime64[us]", "float64", "str"]
    assert [table[name][0] for name in table] == [
        LONG_ID,
        "12",
        datetime(2024, 1, 2),
        1.5,
        "5% :off",
    ]
    assert table["note"].isna().tolist() == [False, True]


def test_sql_errors(tmp_path, read, database):
    with pytest.raises(InputError, match="no such table: gone"):
        read(database("select * from gone"))
    with pytest.raises(InputError, match="no rows"):
        read(database("select * from t where 0"))
    with pytest.raises(InputError, match="does not exist"):
        read(SqlSource(query="select 1", connection="sqlite:///gone.db"))
    assert not (tmp_path / "gone.db").exists()


def test_each_folder_has_its_own_function(tmp_path):
    path = list(sys.path)
    for number in (1, 2):
        folder = tmp_path / str(number)
        folder.mkdir()
        code = f"import pandas\ndef load():\n    return pandas.DataFrame({{0: [{number}]}})"
        (folder / "reading_loader.py").write_text(code)
        assert read_table("reading_loader:load", folder=str(folder))["0"].tolist() == [number]
    assert sys.path == path


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("reading_faults:fails", r"reading_faults\.py, line 1 \(ZeroDivisionError"),
        ("reading_faults:listed", "is a list"),
        ("reading_faults:gone", "no attribute 'gone'"),
        ("reading_gone:load", "No module named"),
    ],
)
def test_function_errors(tmp_path, read, source, cause):
    (tmp_path / "reading_faults.py").write_text("def fails(): 1 / 0\ndef listed(): return []")
    with pytest.raises(InputError, match=cause):
        read(source)


def test_a_frame_keeps_its_types_and_is_not_changed(read):
    columns = {
        " a ": ["1", "?"],
        2: pd.Categorical(["x", "y"]),
        "mixed": [1, "b"],
        "span": pd.to_timedelta([1, 2], "D"),
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "nullable": pd.array([1, None], "Int8"),
        "arrow": pd.array([1.5, None], "double[pyarrow]"),
        "sparse": pd.arrays.SparseArray([0, 1]),
    }
    frame = pd.DataFrame(columns, index=[5, 5])
    before = frame.copy()
    table = read(frame, missing=1, decimal=",", date_order="dmy", text="a")
    assert_frame_equal(table, pd.DataFrame(columns).rename(columns=str))
    assert_frame_equal(frame, before)
    with pytest.raises(InputError, match="2 columns are named 'a'"):
        read(frame.assign(a=1))


def test_polars_frames(read):
    frame = pl.DataFrame(ROWS, schema=NAMES, orient="row")
    assert_frame_equal(read(frame), TRUTH, check_dtype=False)
    assert read(frame.cast({"code": pl.Categorical}))["code"].tolist() == ["007", "NA"]
