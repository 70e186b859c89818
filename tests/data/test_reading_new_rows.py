"""New rows for a model: every row once, by the study's options, wherever the batches are cut."""

import gzip
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.new_rows import open_rows, read_rows
from prefect_hpo.data.tables import delimited, formats, layout
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.study.sources import ReadOptions

NUMBER, DATE, TEXT = {"kind": "number"}, {"kind": "date"}, {"kind": "text"}
COMMA = {**NUMBER, "decimal": ","}
XY = {"x": NUMBER, "y": NUMBER}
GAP = "gap"


@pytest.fixture(params=["whole", "in pieces"])
def read(request, tmp_path, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS_A_COLUMN", 0)
        monkeypatch.setattr(formats, "HEAD_LINES", 4)
        monkeypatch.setattr(formats, "PARQUET_BATCH_ROWS", 1)
        monkeypatch.setattr(layout, "SAMPLE_ROWS", 3)

    def read(content, schema, study=None, keep=(), source="t", **given):
        if content is not None:
            (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        expected = Expected.of(schema, study or {})
        with open_rows(str(tmp_path / source), expected, ReadOptions(**given)) as rows:
            parts = [batch.copied if keep else batch.inputs for batch in rows.batches(keep)]
        table = pd.concat([part.astype(object) for part in parts])
        return table.fillna(GAP).to_dict("list")

    return read


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ("x,y\n,\n1,1\n\n,\n  \n3,1\n4,1\n5,1\n,\n\n", [GAP, 1, GAP, 3, 4, 5, GAP]),
        ("x\n\n1\n\n\n3\n4\n5\n\n\n6\n\n\n", [GAP, 1, GAP, GAP, 3, 4, 5, GAP, GAP, 6]),
        ('x\n1\n""\n', [1, GAP]),
        ('Title,\n,\nx,y\n1,"a\n\nb"\n2, "c,d"\nx,y\n3,"e\nf"\n4,"g"h\n5,i', [1, 2, 3, 4, 5]),
        (gzip.compress(b"x,y\r\n1,lost\r\n007,2.5\r\nTRUE,3.5\r\n"), [1, 7, 1]),
        (f"x,y\n{10**30},Total\n" + "1,a\n" * 8 + "2,Total\n", [1e30, *[1] * 8, 2]),
    ],
)
def test_each_row_is_read_once(read, content, x):
    assert read(content, {"x": NUMBER}) == {"x": x}


def test_a_workbook_keeps_its_inner_blank_rows_and_its_own_numbers(read, tmp_path):
    write_workbook(tmp_path / "t", [["x", "y"], [1.234, "250.000"], [], [2, 3], [], [" "]])
    table = read(None, XY, {"decimal": ",", "sheet": "Gone", "separator": ";", "header": 3})
    assert table == {"x": [1.234, GAP, 2], "y": [250000, GAP, 3]}


@pytest.mark.parametrize(
    ("content", "study"),
    [
        ("x,y\n0.5,1.000\n2,250.000\n", {"decimal": ",", "separator": ";"}),
        ("x,y\n0.5,1.000\n2,250.000\n", {"decimal": ","}),
        ("x;y\n0,5;1\n2;250\n", {"separator": "space", "decimal": "."}),
        ("x:y\n0.5:1\n2:250\n", {"separator": ":"}),
        ("x,y\n0.5,1\n2,250\n", {"header": 3, "skip": 1, "footer": 2, "sheet": "Data"}),
        ("a,b\nc,d\nx,y\nkg,m\n0.5,1\n2,250\nEnd,here\n", {"header": 3, "skip": 1, "footer": 1}),
        ("x,y,z\n0.5,1,a\n2,250,b\n2.5,251,Total\n", {"footer": 1}),
        ('{"x": 0.5, "y": 1}\n{"x": 2, "y": 250}', {"decimal": ",", "skip": 1, "header": 0}),
    ],
)
def test_the_studys_options_yield_to_what_the_file_shows(read, content, study):
    assert read(content, XY, study) == {"x": [0.5, 2], "y": [1, 250]}


def test_the_studys_options_settle_what_the_file_leaves_open(read):
    content = "x,y\n250.000,-200\n"
    study = {"decimal": ",", "missing": ["-200"]}
    assert read(content, XY, study) == {"x": [250000], "y": [GAP]}
    assert read(content, XY, study, decimal=".", missing="-1") == {"x": [250], "y": [-200]}
    assert read("x;y\n250.000;1\n", {"x": COMMA}) == {"x": [250000]}
    assert read("x\n0,5\n1,5\n", {"x": COMMA}) == {"x": [0.5, 1.5]}
    assert read(",\n5,6\n", {"column_2": NUMBER}, {"header": 0}) == {"column_2": [GAP, 6]}
    schema = {"x": {**DATE, "date_order": "dmy"}, "y": {**DATE, "date_order": "mdy"}}
    assert read("x,y\n01/02/2024,01/31/2024\n", schema)["x"] == [datetime(2024, 2, 1)]
    assert read("x\nЖД\n".encode("cp1251"), {"x": TEXT}, {"encoding": "cp1251"})["x"] == ["ЖД"]


def test_a_late_row_settles_the_earlier_ones(read):
    content = "x,y\n" + "01/02/2024,1.234\n" * 9 + "01/31/2024,0.5\n"
    table = read(content, {"x": DATE, "y": NUMBER}, {"date_order": "dmy", "decimal": ","})
    assert table["x"] == [datetime(2024, 1, 2)] * 9 + [datetime(2024, 1, 31)]
    assert table["y"] == [1.234] * 9 + [0.5]
    assert read("x;z\n" + "1.234;1\n" * 9 + "1;0,5\n", {"x": NUMBER})["x"][0] == 1234


@pytest.mark.parametrize(
    ("content", "entry", "study", "cause"),
    [
        ("x;y\n" + "0,5;a\n" * 9 + "0.5;a\n", NUMBER, {}, "line 11: '0.5'.*decimal"),
        ("x\n" + "31/01/2024\n" * 9 + "01/31/2024\n", DATE, {}, "line 11: '01/31/2024'"),
        ('x,y\n1,"a\nb"\n\n' + "1,a\n" * 9 + "lost,a\n", NUMBER, {}, "line 14: 'lost'.*missing"),
        ("x\n" + "2024-01-31\n" * 9 + "soon\n", DATE, {}, "line 11: 'soon'"),
        ("x\n" + "2024-01-31 10:00\n" * 9 + "2024-01-31 10:00Z\n" * 9, DATE, {}, "zone"),
        ("x,y\n" + "1,a\n" * 9 + '2,"b\n3,c\n', NUMBER, {}, "line 11.*quotes"),
        ("x,y\n1.234,a\n", COMMA, {}, "data.read.decimal"),
        ("x,y\n1.234,a\n", NUMBER, {"decimal": ",", "separator": ";"}, "data.read.decimal"),
        ("x,z\n1.234,0.5\n", NUMBER, {"decimal": ","}, "data.read.decimal"),
        ("x,y\na,b\nc,d\n", TEXT, {"skip": 1}, "line 2 may be data.*data.read.skip"),
        ("a,b\n1,2\n", NUMBER, {"header": 5}, "lack: x"),
        ("x,y\n", NUMBER, {}, "no rows"),
    ],
)
def test_refusals(read, content, entry, study, cause):
    with pytest.raises(InputError, match=cause):
        read(content, {"x": entry}, study)


def test_exact_text_and_copied_columns_are_as_in_the_file(read):
    content = "x,y,id\n a , a ,007\n?,?,\n,,9007199254740993\n1,1, 1.50,\n"
    schema = {"x": {**TEXT, "exact": True}, "y": TEXT}
    table = read(content, schema, {"missing": ["1"]})
    assert table == {"x": [" a ", "?", "", "1"], "y": ["a", GAP, GAP, GAP]}
    assert read(content, schema, keep=["id"]) == {"id": ["007", "", "9007199254740993", " 1.50"]}


def test_serial_numbers_are_left_to_the_model(read):
    assert read("x;y\n45293;a\n45293,5;a\n", {"x": DATE}) == {"x": [45293, 45293.5]}
    assert read("x\n45293\n31/01/2024\n", {"x": DATE}) == {"x": ["45293", "2024-01-31"]}


def test_parquet_files(read, tmp_path):
    ids = pd.array([7, None], "Int64")
    frame = pd.DataFrame({"x": ["1.234", "0,5"], "y": [1, 2], "id": ids, "list": [[1], None]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.iloc[:1, ::-1].rename(columns=str.upper).to_parquet(tmp_path / "b.parquet")
    table = read(None, XY, {"skip": 1, "encoding": "cp1251"}, source="*.parquet")
    assert table == {"x": [1234, 0.5, 1234], "y": [1, 2, 1]}
    kept = read(None, XY, keep=["id", "list"], source="*.parquet")
    assert kept == {"id": ["7", GAP, "7"], "list": ["[1]", GAP, "[1]"]}


def test_a_whole_table_has_every_column_typed(tmp_path):
    (tmp_path / "t.csv").write_text("X,code,target\n250.000,12,1.000\n,,\n")
    expected = Expected.of({"x": NUMBER, "code": TEXT}, {"decimal": ","})
    table = read_rows(str(tmp_path / "t.csv"), expected)
    assert table.to_dict("list") == {"X": [250000], "code": ["12"], "target": [1000]}
    frame = pd.DataFrame({"x": ["0,5"], "code": [12], "target": ["1"]})
    assert read_rows(frame, expected).to_dict("list") == {"x": [0.5], "code": [12], "target": ["1"]}
