"""A home that a release wrote must keep working. Only the public interface is used here.

The tests share one home, since a process keeps a Prefect server for each. No two change one study.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from formats.write_home import client_of, fits_in, journal_of, predictions, runs_of
from helpers import run_command

from prefect_hpo import promote, resume, rollback, status, tune

RELEASES = sorted((Path(__file__).parent / "homes").iterdir())


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def expected(release):
    expected = json.loads((release / "expected.json").read_text())
    if list(sys.version_info[:2]) != expected["python"]:
        pytest.skip("A model's pickled code loads only under the Python that saved it.")
    return expected


@pytest.fixture(scope="module")
def home(release, expected, tmp_path_factory):
    home = tmp_path_factory.mktemp("home").resolve()
    shutil.unpack_archive(release / "home.tar.xz", home)
    relocate(home, expected["home"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HPO_HOME", str(home))
        patch.setenv("PREFECT_HOME", str(home / "prefect"))
        yield home


@pytest.fixture
def studies(release, tmp_path):
    return Path(shutil.copytree(release, tmp_path / "studies"))


@pytest.fixture
def valley(studies, monkeypatch):
    monkeypatch.syspath_prepend(studies)
    yield import_module("valley")
    del sys.modules["valley"]


def relocate(home, old):
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    with closing(sqlite3.connect(home / "mlflow.db")) as db, db:
        for table, column in db.execute(f"{columns} WHERE t.type = 'table'").fetchall():
            db.execute(
                f"UPDATE `{table}` SET `{column}` = replace(`{column}`, :old, :new)"
                f" WHERE instr(`{column}`, :old)",
                {"old": old, "new": str(home)},
            )
    for record in home.glob("searches/*/*/unfinished.json"):
        record.write_text(record.read_text().replace(old, str(home)))


def assert_finished_as_if_unbroken(home, result, earlier_lines, unbroken):
    journal = journal_of(home, result.name)
    jobs, losses = fits_in(journal)
    assert journal.read_bytes().startswith(earlier_lines)
    assert jobs == unbroken["jobs"]
    assert losses == pytest.approx(unbroken["losses"])

    parent, trials = runs_of(home, result.name)
    tags = [trial.data.tags for trial in trials]
    params = {job["trial"]: job["params"] for job in jobs}
    assert result.run_id == parent.info.run_id == unbroken["run_id"]
    assert parent.info.status == "FINISHED"
    assert {each["mlflow.parentRunId"] for each in tags} == {result.run_id}
    assert [(int(t["hpo.trial"]), t["hpo.state"], json.loads(t["hpo.params"])) for t in tags] == [
        (number, state, params[number]) for number, state in enumerate(unbroken["states"])
    ]


@pytest.mark.parametrize("study", ["churn", "demand"])
def test_each_version_predicts_as_it_did(study, home, release, expected):
    for number, then in enumerate(expected[study]["predictions"], start=1):
        assert predictions(home, study, number, release / f"{study}.csv") == pytest.approx(then)


@pytest.mark.parametrize("study", ["churn", "demand"])
def test_a_study_goes_on_from_its_champion(study, home, studies, expected):
    versions, found = expected[study]["versions"], status(study)
    champion = versions[-1]["version"]
    assert (found.champion_version, found.stale) == (champion, False)
    assert [{key: getattr(run, key) for key in versions[0]} for run in found.runs] == versions[::-1]

    if champion > 1:
        assert rollback(study) == champion - 1
        assert ((found := status(study)).champion_version, found.pinned) == (champion - 1, True)
        promote(study, champion)

    unchanged = run_command("tune", studies / f"{study}.yaml", "--if-changed", "--json")
    assert unchanged.returncode == 0, unchanged.stderr
    assert json.loads(unchanged.stdout)["decision"] == "skipped"

    (studies / f"{study}-grown.csv").replace(studies / f"{study}.csv")
    result = tune(studies / f"{study}.yaml", progress=False)
    assert result.version == champion + 1
    assert result.champion_score == pytest.approx(expected[study]["champion_score"])
    assert result.decision in ("better", "refreshed", "rejected"), result.reason


def test_a_killed_table_search_finishes(home, studies, expected):
    earlier_lines = journal_of(home, "network").read_bytes()
    assert [run.state for run in status("network").runs] == ["died"]

    result = resume(str(studies / "network.yaml"), progress=False)

    assert_finished_as_if_unbroken(home, result, earlier_lines, expected["network"])
    (version,) = client_of(home).search_model_versions("name = 'network'")
    assert (int(version.version), version.run_id) == (result.version, result.run_id)


def test_a_killed_function_search_finishes(home, valley, expected):
    earlier_lines = journal_of(home, "valley").read_bytes()

    result = resume(valley.descend, space=valley.SPACE, progress=False, **valley.OPTIONS)

    assert_finished_as_if_unbroken(home, result, earlier_lines, expected["valley"])
