"""The retune flow, in this process: skipping, events, failures and secrets."""

import json
import sqlite3
import subprocess
from collections import Counter

import numpy as np
import pytest
from helpers import churn_table, plan_for, run_command
from hypothesis import given
from hypothesis import strategies as st
from prefect.blocks.system import Secret

from benchmarks.planning import header_of
from prefect_hpo import InputError, status
from prefect_hpo.data.known_rows import count_changed
from prefect_hpo.deployments.flow_runs import load_secret
from prefect_hpo.engine.entry import run_study
from prefect_hpo.engine.fingerprint import is_same_study, setting_digests
from prefect_hpo.engine.planning import code_version
from prefect_hpo.engine.searching import Request
from prefect_hpo.flows import retune
from prefect_hpo.flows.orchestrator import InThisFlow
from prefect_hpo.report.summary import as_text
from prefect_hpo.study.loading import load_study
from prefect_hpo.tracking import study_lock

QUICK = {"model": "linear", "strategy": "random", "cv": 2, "workers": 1, "budget": {"trials": 2}}


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


def test_small_changes_are_skipped_until_they_add_up(name, client, api, heard, tmp_path):
    table, path = churn_table(600), tmp_path / f"{name}.yaml"
    data = {"source": "rows.csv", "target": "churn"}
    path.write_text(json.dumps({"data": data, "promote": "manual", **QUICK}))
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", path.name)
    git(tmp_path, "commit", "-qm", "Add the study")

    def run_on(rows, **options):
        table.head(rows).sample(frac=1, random_state=rows).to_csv(
            tmp_path / "rows.csv", index=False
        )
        return retune(str(path), **options)

    first = run_on(500)
    recorded = client.get_run(first.run_id).data
    assert recorded.tags["hpo.version.code"] == git(tmp_path, "rev-parse", "HEAD")
    assert recorded.tags["hpo.version.numpy"] == np.__version__
    assert len(recorded.params["data.fingerprint"]) == 32

    state = run_on(506, return_state=True)
    skipped = state.result()
    assert (state.name, skipped.decision, skipped.version) == ("Skipped", "skipped", None)
    assert "6 of 506 rows" in skipped.reason
    assert client.get_run(skipped.run_id).data.tags["hpo.decision"] == "skipped"

    printed = run_command("tune", path, "--if-changed", "--json")
    assert printed.returncode == 0, printed.stderr
    assert json.loads(printed.stdout).keys() == json.loads(first.to_json()).keys()
    assert json.loads(printed.stdout)["decision"] == "skipped"

    assert run_on(512).version == 2  # Six more than at the last run, twelve since the last search.
    assert run_on(512, force=True).version == 3
    assert [outcome for outcome, _ in heard] == ["held", "skipped", "held", "held"]
    assert heard[0][1]["reason"] == first.reason
    found = status(name)
    assert [run.decision for run in found.runs] == ["held", "held", "skipped", "skipped", "held"]
    assert (found.holds_in_a_row, found.champion_version, found.stale) == (3, None, False)


def test_runs_do_not_pile_up_behind_one_that_is_waiting(name, heard):
    with study_lock.waiting_lock(name):
        result = run_study(
            load_study("unread.csv", name=name, target="y"),
            Request(InThisFlow(pytest.fail), if_changed=True),
        )
    assert (result.decision, result.rows) == ("skipped", None)
    assert "already waiting" in as_text(result)
    assert status(name).last_checked is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data: {source: gone.csv, target: y}", "There is no file gone.csv"),
        ("data: {source: gone.csv, target: y}\nmetrc: f1", "Did you mean 'metric'"),
        ("data: {source: '${secret:absent}', target: y}", "no Secret block named 'absent'"),
    ],
)
def test_bad_input_at_run_time_is_announced_once(text, cause, name, api, heard, tmp_path):
    (path := tmp_path / f"{name}.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        retune(str(path))
    [(outcome, payload)] = heard
    assert (outcome, payload["name"]) == ("failed", name)
    assert cause in payload["reason"]
    found = status(name)
    assert [run.state for run in found.runs] == ["failed"]
    assert found.stale
    assert cause in found.stale_reason


def test_a_failed_search_keeps_its_secret(name, client, api, heard, prefect_client, tmp_path):
    with sqlite3.connect(tmp_path / "hidden-name.db") as database:
        churn_table(200).to_sql("churn", database, index=False)
    Secret(value=f"sqlite:///{tmp_path}/hidden-name.db").save("warehouse", overwrite=True)
    source = {"query": "SELECT * FROM churn", "connection": "${secret:warehouse}"}
    study = {"name": name, "data": {"source": source, "target": "churn"}, **QUICK}
    state = retune(json.dumps({**study, "constraints": {"size_mb": 1e-9}}), return_state=True)

    assert "No trial met the constraints" in state.message
    [run] = status(name).runs
    assert (run.state, run.rows) == ("failed", 200)
    assert run.reason == heard[0][1]["reason"]
    flow_run = prefect_client.read_flow_run(state.state_details.flow_run_id)
    assert "hidden-name" not in f"{flow_run.model_dump_json()} {client.get_run(run.run_id)} {heard}"


def test_a_secret_that_looks_like_json_stays_as_typed(api):
    Secret(value="1e3").save("numeric", overwrite=True)
    assert load_secret("numeric") == "1e3"


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)))
def test_changed_rows_are_counted_as_multisets(now, then):
    added, gone = Counter(now) - Counter(then), Counter(then) - Counter(now)
    # Neighbouring values this large would collapse if they passed through floats.
    hashes = [np.array([2**64 - 1 - each for each in rows], np.uint64) for rows in (now, then)]
    assert count_changed(*hashes) == max(added.total(), gone.total())


def test_a_study_changes_with_its_settings_and_local_code(name, tmp_path):
    (tmp_path / f"{name}_a.py").write_text(f"def score():\n    from {name}_b import WEIGHT\n")
    (helper := tmp_path / f"{name}_b.py").write_text("WEIGHT = 1")

    def digest(source="a.csv", **options):
        settings = {"name": "s", "target": "y", "metric": f"{name}_a:score", **options}
        return str(setting_digests(load_study(source, folder=str(tmp_path), **settings)))

    before = digest()
    (tmp_path / "unrelated.py").write_text("OTHER = 1")
    assert digest("moved.csv", workers=3, schedule={"cron": "0 3 * * *"}) == before
    others = [digest(trials=7), digest(model="svm"), digest(drop=["z"]), digest(seed=1)]
    helper.write_text("WEIGHT = 2")
    assert len({before, digest(), *others}) == 6


def test_a_study_changes_with_the_names_of_its_columns(shared_home):
    table = churn_table(100)
    renamed = table.rename(columns={"age": "aged"})
    plans = [plan_for(each, target="churn") for each in (table, renamed)]
    assert not is_same_study(header_of(plans[0]), plans[1].fingerprint)
    assert is_same_study(header_of(plans[0]), plan_for(table[:90], target="churn").fingerprint)


def test_the_code_version_says_when_files_differ_from_the_commit(tmp_path):
    assert code_version(str(tmp_path)) == {}
    git(tmp_path, "init", "-q")
    (file := tmp_path / "model.py").write_text("A = 1")
    git(tmp_path, "add", ".")
    assert code_version(str(tmp_path)) == {}
    git(tmp_path, "commit", "-qm", "Add the model")
    file.write_text("A = 22")
    assert code_version(str(tmp_path)) == {"code": git(tmp_path, "rev-parse", "HEAD") + "-dirty"}
