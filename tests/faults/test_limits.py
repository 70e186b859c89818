import gzip
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from openpyxl import Workbook
from pyarrow import parquet

from prefect_hpo import InputError
from prefect_hpo.data.reading import read_table
from prefect_hpo.data.tables import limits
from prefect_hpo.study.loading import load_study
from prefect_hpo.study.sources import ReadOptions
from prefect_hpo.study.space_spec import parse_space

DATA = "data: {source: t.csv, target: y}\n"
LAUGHS = "a0: &a0 ha\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
LADDER = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("#" * 600_000, "limit of 500 kB", id="size"),
        pytest.param("space: " + "[" * 100_000, "32 levels", id="nesting"),
        pytest.param("space: &own [*own]", "32 levels", id="circle"),
        pytest.param(LADDER, "32 levels", id="nesting by aliases"),
        pytest.param(LAUGHS, "aliases .* expand", id="aliases"),
        pytest.param("name: !!python/object/apply:builtins.str [x]", "not valid YAML", id="code"),
    ],
)
def test_a_study_file_past_a_limit_is_refused(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(DATA + text)
    with pytest.raises(InputError, match=cause):
        load_study(tmp_path / "s.yaml")


def test_aliases_in_ordinary_use_load(tmp_path):
    space = "space:\n  a: &rate {low: 0.1, high: 1}\n  b: {<<: *rate, log: true}\n"
    (tmp_path / "s.yaml").write_text(DATA + space)
    assert load_study(tmp_path / "s.yaml").space["b"] == {"low": 0.1, "high": 1, "log": True}


def test_a_space_of_too_many_branches_is_refused():
    def switches(count):
        space = {f"on{n}": [True, False] for n in range(count)}
        inner = {f"x{n}": {"choices": [1, 2], "when": {f"on{n}": True}} for n in range(count)}
        return parse_space(space | inner)

    assert switches(5).size == 3**5
    with pytest.raises(InputError, match="20,000 branches"):
        _ = switches(40).size


def read(path):
    return read_table(str(path), ReadOptions(), folder=str(path.parent))


def test_a_file_that_unpacks_beyond_reason_is_refused(tmp_path, monkeypatch):
    rows = b"x,y\n" + b"0,0\n" * 500_000
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(rows))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", rows)
    parquet.write_table(pa.table({"x": pa.nulls(2_000_000, pa.int8())}), tmp_path / "t.parquet")
    assert limits.gunzip(gzip.compress(rows)) == rows

    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_CELLS", 1_000_000)
    for file in ("t.csv.gz", "t.xlsx", "t.parquet"):
        with pytest.raises(InputError, match=f"{file}: .*limit"):
            read(tmp_path / file)


def test_a_stray_cell_in_a_workbooks_far_corner_is_refused_and_its_mere_format_is_not(tmp_path):
    sheet = (book := Workbook()).active
    for row in [("x", "y"), (1, 2), (3, 4)]:
        sheet.append(row)
    sheet["XFD1000000"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(
        read(tmp_path / "t.xlsx"), pd.DataFrame({"x": [1, 3], "y": [2, 4]})
    )

    sheet["XFD1000000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="1,000,000 rows by 16,384 columns"):
        read(tmp_path / "t.xlsx")
