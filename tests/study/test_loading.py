import pandas as pd
import pytest

from prefect_hpo import InputError
from prefect_hpo.study.loading import load_study

MINIMAL = "data: {source: rides.csv, target: rides}\n"


def load(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "demand.yaml").write_text(text, encoding=encoding)
    return load_study(tmp_path / "demand.yaml", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_study_needs_only_a_source_and_a_target(tmp_path, encoding):
    study = load(tmp_path, MINIMAL, encoding)
    assert (study.name, study.folder, study.cv, study.holdout) == ("demand", str(tmp_path), 5, 0.2)


def test_values_are_read_as_people_write_them(tmp_path):
    space = "space: {a: {low: 1e-3, high: 1}, b: [yes, no, null]}\n"
    study = load(tmp_path, MINIMAL + space + "budget: {timeout: 1h30m}\nregister: no\ncv: '3'")

    assert study.space == {"a": {"low": 0.001, "high": 1}, "b": ["yes", "no", None]}
    assert (study.budget.timeout, study.registers, study.cv) == (5400, False, 3)


def test_options_override_the_file_and_keep_the_rest(tmp_path):
    study = load(tmp_path, MINIMAL + "budget: {trials: 9, timeout: 60}", trials=3, time="hour")
    again = load_study(study, register=False)

    assert (again.budget.trials, again.budget.timeout, again.registers) == (3, 60, False)
    assert (again.data.target, again.data.time, again.folder) == ("rides", "hour", str(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "stratgy: tpe", "Did you mean 'strategy'"),
        (MINIMAL + "budget: {timeot: 5}", "budget: .*Did you mean 'timeout'"),
        (MINIMAL + "budget: {timeout: soon}", "not a span of time"),
        (MINIMAL + "budget: {trials: 0}", "budget.trials"),
        (MINIMAL + "cv: 1", "2 or more"),
        (MINIMAL + "holdout: 20", "share"),
        (MINIMAL + "holdout: 30d", "data.time"),
        (MINIMAL + "name: a/b", "cannot name a model"),
        (MINIMAL + "version: 2", "version"),
        (MINIMAL + "cv: 3\ncv: 4", "line 3.*duplicate key"),
        (MINIMAL + "model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("data: {source: rides.csv}", "data.target: Field required"),
        ("cv: 3", "data: Field required"),
        ("", "must hold settings"),
    ],
)
def test_a_bad_study_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_an_error_never_quotes_a_password(tmp_path):
    for text in ("data: {source: 'https://u:hunter2@host/a.csv'}", "data: [https://u:hunter2@h"):
        with pytest.raises(InputError) as refusal:
            load(tmp_path, text)
        assert "hunter2" not in str(refusal.value)


def test_a_table_names_the_study_but_a_frame_cannot():
    assert load_study("some/where/Q3 sales (new).csv", target="y").name == "Q3 sales _new"
    with pytest.raises(InputError, match="Give the study a name"):
        load_study(pd.DataFrame(), target="y")
