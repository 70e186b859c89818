"""CSV as people save it: layouts, encodings and the types of columns."""

import gzip
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable import parsing
from prefect_hpo.data.reading import read_table
from prefect_hpo.study.sources import ReadOptions

CLEAN = """\
code,day,city,amount,count,label
007,2024-01-31,Zürich,1234.5,12,Yes
012,2024-02-01,None,-0.25,3,No
130,2024-03-04,NA,,45,Yes
131,2024-11-30,Basel,17.75,7,No
"""
TRUTH = pd.DataFrame(
    {
        "code": ["007", "012", "130", "131"],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-04", "2024-11-30"]),
        "city": ["Zürich", "None", "NA", "Basel"],
        "amount": [1234.5, -0.25, np.nan, 17.75],
        "count": [12, 3, 45, 7],
        "label": ["Yes", "No", "Yes", "No"],
    }
)
MOSCOW = "Москва"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
reusing_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def with_dates(spelling):
    text = CLEAN
    for day in TRUTH["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(spelling))
    return text


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "padded by a second save": GERMAN.replace("\n", ";;,,\n") + ";;;;;;;,,\n",
    "separator line": "sep=;\n" + GERMAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "split accents": CLEAN.replace("ü", "u\u0308"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales,,,,,\nExported,2024-05-06,,,,\n,,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("No\n", "No\n\n,,,,,\n  \n"),
    "repeated header": CLEAN.replace("130,", CLEAN.split()[0] + "\n130,"),
    "spaces": CLEAN.replace(",", " , ").replace("Basel ,", '"Basel",'),
    "an indented quote": CLEAN.replace("130,", ' "130",'),
    "rows end in a separator": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "typographic minus": CLEAN.replace("-0.25", "\u22120.25"),
    **{f"gap as {gap}": CLEAN.replace(",,", f",{gap},") for gap in ["?", " ", "n/a", "#DIV/0!"]},
    **{
        spelling: with_dates(spelling)
        for spelling in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", '"%B %d, %Y"']
    },
}


@pytest.fixture
def read(tmp_path):
    def read(content, as_text=(), **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table("t.csv", ReadOptions(**options), folder=str(tmp_path), as_text=as_text)

    return read


@pytest.mark.parametrize("name", SAME_TABLE)
def test_gives_the_clean_table(read, name):
    assert_frame_equal(read(SAME_TABLE[name]), TRUTH)


@pytest.mark.parametrize(
    ("content", "cause", "options", "column"),
    [
        ("x,y\n01/02/2024,a\n", "date_order", {"date_order": "dmy"}, [pd.Timestamp("2024-02-01")]),
        ("x,y\n01/02/2024,a\n", "date_order", {"date_order": "mdy"}, [pd.Timestamp("2024-01-02")]),
        ("x,y\n24/01/31,a\n", "date_order", {"date_order": "ymd"}, [pd.Timestamp("2024-01-31")]),
        ("x;y\n1.234;a\n", "line 2: '1.234'.*decimal", {"decimal": ","}, [1234]),
        ("x;y\n1.234;a\n", "data.read.decimal", {"decimal": "."}, [1.234]),
        ('x,y\n"1,234",a\n', "data.read.decimal", {"decimal": "."}, [1234]),
        (
            "x\n1.5\n2.5\nlost\n4.5\n",
            "line 4: 'lost'.*missing",
            {"missing": "lost"},
            [1.5, 2.5, 4.5],
        ),
        ("x\n1.5\n2.5\nV57\n4.5\n", "data.read.text", {"text": "X"}, ["1.5", "2.5", "V57", "4.5"]),
        ("x\n$1\n$2\n$3\n", "unit.*data.read.text", {"text": ["x"]}, ["$1", "$2", "$3"]),
        ("x,y\nkg,m\n1.5,1\n2.5,1\n3.5,1\n", "data.read.skip", {"skip": 1}, [1.5, 2.5, 3.5]),
        ("x,y\n1,a\n2,b\n3,Total\n", "line 4.*data.read.footer", {"footer": 1}, [1, 2]),
        ("x,y\n1,a\n2,b\n3,Total\n", "data.read.footer", {"footer": 0}, [1, 2, 3]),
        ("5,6\n7,8\n", "data.read.header", {"header": "false"}, [5, 7]),
        ("n/a,6\n7,8\n", "data.read.header", {"header": False}, [7]),
        ("400,450\n7,8\n", "data.read.header", {"header": 1}, [7]),
        ("x,y,,z\n1,2,3,4\n", "column 3.*data.read.header", {"header": 1}, [1]),
        (f"x\n{MOSCOW}\n".encode("cp1251"), "data.read.encoding", {"encoding": "cp1251"}, [MOSCOW]),
        ("x\na\n".encode("utf-16-le"), "data.read.encoding", {"encoding": "utf-16-le"}, ["a"]),
    ],
)
def test_an_ambiguity_names_the_setting_that_settles_it(read, content, cause, options, column):
    with pytest.raises(InputError, match=cause):
        read(content)
    assert read(content, **options).iloc[:, 0].dropna().tolist() == column


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y, x\n1,2,3\n", "2 columns are named 'x'"),
        ("x,y,z\n1,2,3\n4,5,6\n7,8", "line 4 has 2 fields"),
        ("x,y\n1,a\n2,b,c\n3,d\n", "line 3 has 3 fields"),
        ('x,y\n1,"a\n2,b\n3,c\n', "line 2.*quotes"),
        ("x\n2024-01-31\n2024-02-30\n", "line 3: '2024-02-30'"),
        ('x,y\n2024-01-31,"a\nb"\n\n2024-02-30,c\n', "line 5: '2024-02-30'"),
        ("x\n2024-01-31\n2024-13-01\n", "line 3: '2024-13-01'"),
        ("x\n31/01/2024\n30/01/2024\n01/31/2024\n", "line 4: '01/31/2024'"),
        ("x\n2024-01-31\n2024-02-03\nsoon\n", "line 4: 'soon'"),
        ("x\n2024-01-31 10:00\n2024-01-31 10:00Z\n", "zone"),
        ("x;y\n1.5;a\n2,5;b\n", "decimal mark"),
        ("<!DOCTYPE html><html>", "web page"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
    ],
)
def test_refuses_a_broken_file(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "labels",
    [
        ["true", "false"],
        ["1", "2", "3", "4+", "1"],
        ["36 months", "60 months", "36 months"],
        ["02139", "94103"],
        ["18.00.00", "19.00.00"],
        ["1.2.10", "1.3.1"],
        ["0x1F", "0x20"],
        ["123456789012345678901234567890", "1"],
        ["two\nlines", 'a "quote"', "a; b, c"],
    ],
)
def test_labels_stay_as_typed(read, labels):
    assert read(pd.DataFrame({"x": labels, "y": 1}).to_csv(index=False))["x"].tolist() == labels


def test_long_ids_keep_their_digits_beside_a_gap(read):
    assert int(read("x,y\n9007199254740993,a\n,b\n")["x"][0]) == 9007199254740993


def test_as_text_ignores_case_and_unknown_names(read):
    table = read("Zip ,Country,Kind,n\n12,NA,?,3\n", as_text=[" ZIP", "country", "kind", "gone"])
    assert table.dtypes.tolist() == ["str", "str", "str", "int64"]
    assert table.iloc[0].fillna("gap").tolist() == ["12", "NA", "gap", 3]


def test_other_columns_settle_an_ambiguous_one(read):
    row = read("a;b;c;d\n1.234;0,5;01/02/2024;25/02/2024\n").iloc[0]
    assert (row["a"], row["c"]) == (1234, pd.Timestamp("2024-02-01"))


def test_times_with_offsets_become_utc(read):
    times = read("x\n2024-03-31T01:30:00+01:00\n31 Mar 2024 3:30 AM +02:00\n")["x"]
    assert times.tolist() == [pd.Timestamp(f"2024-03-31 0{hour}:30Z") for hour in (0, 1)]


def test_a_missing_number_matches_by_value(read):
    table = read("x;y\n-200,0;-200\n1,5;4\n", missing=-200)
    assert_frame_equal(table, pd.DataFrame({"x": [np.nan, 1.5], "y": [np.nan, 4]}))


def test_a_first_row_whose_words_recur_is_data(read):
    table = read("sick,72,?\nwell,15,F\nsick,24,M\n")
    assert table.columns.tolist() == ["column_1", "column_2", "column_3"]
    assert table["column_2"].tolist() == [72, 15, 24]


def test_reads_what_pandas_writes_by_default(read):
    frame = pd.DataFrame(np.arange(10).reshape(2, 5) * 1.5)
    assert read(frame.to_csv()).columns.tolist() == ["column_1", "0", "1", "2", "3", "4"]


def test_a_padded_quote_after_a_value_of_two_lines(read):
    assert read('x,y\n"a\nb", "c,d"\n').to_dict("list") == {"x": ["a\nb"], "y": ["c,d"]}


def test_aligned_columns(read):
    table = read('x   y\n 1  "a b"\n22  c\n', separator="space")
    assert table.to_dict("list") == {"x": [1, 22], "y": ["a b", "c"]}


@pytest.mark.parametrize(
    "options", [{"encoding": "klingon"}, {"separator": "::"}, {"header": -1}, {"decimals": ","}]
)
def test_refuses_a_bad_option(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ReadOptions.parse(options, "data.read")


@reusing_folder
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(10**7), 10**7).map(lambda number: number / 1000),
            st.integers(-(2**63), 2**63 - 1),
            st.dates(date(1970, 1, 1), date(2060, 1, 1)),
            st.sampled_from(["NA", "007", "12", "Yes", "a,b;c", "1.234"]),
        ),
        min_size=1,
        max_size=4,
    ),
    marks=st.sampled_from([",.", ";.", ";,", "\t,", "|."]),
    spelling=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y"]),
)
def test_a_file_and_each_of_its_rows_read_right_or_are_refused(read, rows, marks, spelling):
    truth = pd.DataFrame(rows, columns=["amount", "id", "day", "label"])
    truth["day"] = pd.to_datetime(truth["day"])
    for part in [truth, *(truth[at : at + 1] for at in truth.index)]:
        text = part.to_csv(index=False, sep=marks[0], decimal=marks[1], date_format=spelling)
        try:
            table = read(text, as_text=["label"])
        except InputError as error:
            assert "more than one way" in str(error)
        else:
            assert table.to_dict("list") == part.to_dict("list")


@reusing_folder
@given(
    st.sampled_from(
        [
            ["1", "-7", "007", "+5", "", "NA", "0x1F", "9007199254740993"],
            ["1.5", "1.234", "2", "1e3", "inf", "nan", "?", ".5", "012"],
            ["1,5", "1,234", "2", "1.234", "", "null"],
            ["2024-01-02", "2024-01-02 03:04", "2024-01-02T03:04:05.678", "", "None"],
        ]
    ).flatmap(lambda pool: st.lists(st.sampled_from(pool), min_size=1, max_size=4))
)
def test_short_cuts_do_not_change_the_result(read, cells):
    def outcome():
        try:
            return read("x;y\n" + "".join(f"{cell};a\n" for cell in cells), header=1).to_csv()
        except InputError as error:
            return str(error)

    with_short_cuts = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "plain_numbers", lambda *_: None)
        patch.setattr(parsing, "iso_dates", lambda *_: None)
        assert outcome() == with_short_cuts
