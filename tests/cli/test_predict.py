"""The predict command, on the model that the first release saved."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from prefect_hpo.cli.predict import predict
from prefect_hpo.core.errors import InputError
from prefect_hpo.data.tables import delimited, formats, layout
from prefect_hpo.registry import versions
from prefect_hpo.registry.saved_model import SavedModel
from prefect_hpo.tracking import store

RELEASE = Path(__file__).parents[1] / "formats" / "fixtures" / "0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
HEADER = "age,joined,plan,spend,Key,note\n"

pytestmark = pytest.mark.skipif(
    list(sys.version_info[:2]) != EXPECTED["python"],
    reason="A model's pickled code loads only under the Python that saved it.",
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = shutil.copytree(RELEASE / "model", tmp_path_factory.mktemp("saved") / "model")
    return SavedModel(folder)


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    model.record.id = "key"
    monkeypatch.setattr(store, "connect", lambda: None)
    monkeypatch.setattr(versions.Registry, "version", lambda *_: None)
    monkeypatch.setattr(SavedModel, "of", lambda *_: model)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS_A_COLUMN", 0)
    monkeypatch.setattr(formats, "HEAD_LINES", 10)
    monkeypatch.setattr(layout, "SAMPLE_ROWS", 10)

    def run(content, **options):
        (tmp_path / "new.csv").write_text(content)
        predict("churn", str(tmp_path / "new.csv"), output=tmp_path / "out.csv", **options)
        return pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)

    return run


def test_batches_give_the_releases_predictions(run):
    written = run((RELEASE / "table.csv").read_text())
    assert list(written) == ["prediction"]
    assert "".join(written["prediction"].str[0]) == EXPECTED["predictions"]


def test_the_id_and_kept_columns_follow_the_predictions(run):
    rows = '30,2021-01-01,plus,1,007,=1+1\n,,,,,\n70,,007,,9007199254740993,"-0,5"\n'
    written = run(HEADER + rows, proba=True, keep=["NOTE", "key", "plan"])
    assert list(written)[:3] == ["prediction", "probability_No", "probability_Yes"]
    assert written.iloc[:, 3:].to_dict("list") == {
        "Key": ["007", "", "9007199254740993"],
        "note": ["'=1+1", "", "-0,5"],
        "plan": ["plus", "", "007"],
    }


@pytest.mark.parametrize(
    ("column", "cause"), [("notes", "Did you mean 'note'"), ("prediction", "Rename it")]
)
def test_a_column_that_cannot_be_kept(run, column, cause):
    with pytest.raises(InputError, match=cause):
        run(HEADER.replace("Key", "prediction") + "30,2021-01-01,plus,1,a,b\n", keep=[column])


def test_a_failure_midway_leaves_the_output_as_it_was(run, tmp_path):
    (tmp_path / "out.csv").write_text("before")
    with pytest.raises(InputError, match="line 102: 'old'"):
        run(HEADER + "30,2021-01-01,plus,1,a,b\n" * 100 + "old,2021-01-01,plus,1,a,b\n")
    assert (tmp_path / "out.csv").read_text() == "before"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "out.csv"]
