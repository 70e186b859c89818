import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from fault_helpers import (
    LINE,
    assert_logged_once,
    disk_filling_up,
    eventually,
    journal_text,
    journals,
    losses,
)
from helpers import BIN, churn_table, run_command
from prefect import flow

from prefect_hpo import InputError, SearchError, minimize, resume, status, tune
from prefect_hpo.deployments.servers.prefect_server import prefect_api, wait_for_api
from prefect_hpo.flows import retune
from prefect_hpo.tracking import history
from prefect_hpo.tracking.run_writer import RunWriter

QUIET = {"workers": 1, "progress": False}


def descend(params, budget, checkpoint):
    """The value depends on every earlier step's parameters, so no checkpoint can be skipped."""
    checkpoint["at"] = checkpoint.get("at", 9.0) / 2 + params["x"]
    return abs(checkpoint["at"])


def test_a_full_disk_a_damaged_journal_and_another_machine_change_nothing(name, client, tmp_path):
    study = {"space": LINE, "strategy": "pbt", "trials": 12, "max_budget": 6, **QUIET}
    minimize(descend, name=f"{name}_whole", **study)
    with disk_filling_up(30), pytest.raises(SearchError, match=f"disk is full.*resume {name}"):
        minimize(descend, name=name, **study)
    (journal,) = journals(name)
    assert not journal.read_bytes().endswith(b"\n")

    lines = journal.read_bytes().split(b"\n")
    journal.write_bytes(b"\n".join([*lines[:20], bytes(50), *lines[21:]]))
    with disk_filling_up(70), pytest.raises(SearchError):
        resume(name, progress=False)

    # Another machine has only MLflow, whose copy of the journal may be older than its last runs.
    (parent,) = history.parent_runs(client, name)
    copy = Path(parent.info.artifact_uri.removeprefix("file://"), "journal.jsonl")
    copy.write_bytes(b"".join(copy.read_bytes().splitlines(keepends=True)[:-25]))
    shutil.rmtree(journal.parent)
    with pytest.raises(InputError, match="not on this machine"):
        resume(name)
    with pytest.raises(InputError, match=r"study has changed \(budget, seed\)"):
        resume(descend, name=name, **study | {"seed": 1, "trials": 13})
    with pytest.raises(InputError, match=r"study has changed \(objective\)"):
        resume(lambda params, budget, checkpoint: 0, name=name, **study)
    result = resume(descend, name=name, run=parent.info.run_id, **study)

    assert result.run_id == parent.info.run_id
    assert losses(name) == losses(f"{name}_whole")
    assert_logged_once(client, name)
    with pytest.raises(InputError, match=r"Nothing to resume.*has finished"):
        resume(name)


def test_there_is_nothing_to_resume_of_an_unknown_or_hopeless_search(name):
    with pytest.raises(InputError, match=r"Nothing to resume.*no search"):
        resume(name)
    with pytest.raises(InputError, match="cannot name a model"):
        resume("../elsewhere")
    with pytest.raises(SearchError, match="Every trial failed"):
        minimize(lambda params: 1 / 0, LINE, name=name, strategy="random", trials=2, **QUIET)
    with pytest.raises(InputError, match="no trial that could win"):
        resume(name)


def test_a_retry_continues_its_search_and_keeps_its_version(name, client, tmp_path, monkeypatch):
    churn_table(200).to_csv(tmp_path / "t.csv", index=False)
    data = {"source": str(tmp_path / "t.csv"), "target": "churn"}
    study = {"name": name, "data": data, "model": "linear", "strategy": "random", "workers": 1}
    name_winner, faults = RunWriter.name_winner, iter([True, False])

    def failing_once(*arguments):
        if next(faults):
            raise RuntimeError("Cut off after the alias has moved.")
        name_winner(*arguments)

    monkeypatch.setattr(RunWriter, "name_winner", failing_once)
    with prefect_api(), disk_filling_up(7):
        wait_for_api()
        result = retune.with_options(retries=2)(study, trials=4, return_state=True).result()

    assert (result.decision, result.version, sum(result.trials.values())) == ("first", 1, 4)
    assert len(client.search_model_versions(f"name = '{name}'")) == 1
    assert [run.state for run in status(name).runs] == ["finished"]
    assert_logged_once(client, name)


def test_changed_data_is_never_mixed_in(name, client):
    study = {"name": name, "target": "churn", "model": "linear", "strategy": "random", **QUIET}
    study |= {"trials": 3, "register": False}
    frames = [churn_table(200), churn_table(220)]

    @flow(retries=1)
    def nightly():
        if len(frames) == 1:
            with pytest.raises(InputError, match=r"data has changed \(then 200 rows.*now 220"):
                resume(frames[0], **study)
        return tune(frames.pop(0), **study)

    with prefect_api(), disk_filling_up(4):
        wait_for_api()
        result = nightly()

    assert (result.rows, result.trials["complete"]) == (220, 3)
    assert [run.info.status for run in history.parent_runs(client, name)] == ["FINISHED", "FAILED"]
    # The later search has finished, so the earlier one's copy of the data is gone.
    left = {path.name for journal in journals(name) for path in journal.parent.iterdir()}
    assert left == {"journal.jsonl", "workers.log"}


SLOW_MODEL = """
import os, time
from sklearn.dummy import DummyClassifier

class Slow(DummyClassifier):
    def fit(self, x, y):
        while os.path.exists("wait") and self.random_state == 2:
            time.sleep(0.05)
        return super().fit(x, y)
"""


def test_the_command_says_how_to_resume_and_does(name, client, prefect_client, tmp_path):
    churn_table(200).to_csv(tmp_path / "t.csv", index=False)
    (module := tmp_path / f"{name}.py").write_text(SLOW_MODEL)
    (tmp_path / "wait").touch()
    study = {"name": name, "data": {"source": "t.csv", "target": "churn"}, "workers": 1}
    study |= {"model": f"{name}:Slow", "space": {"random_state": [1, 2]}, "register": False}
    study |= {"strategy": "manual", "start": [{"random_state": 1}, {"random_state": 2}]}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    command = [BIN / "prefect-hpo", "tune", "s.yaml"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
        try:
            eventually(lambda: journal_text(name).count('"asked"') == 2)
            with pytest.raises(InputError, match="still running"):
                resume(name)
        finally:
            running.send_signal(signal.SIGINT)
        _, said = running.communicate(timeout=300)
    assert running.returncode == 130
    assert f"prefect-hpo resume {name}" in said
    assert "Traceback" not in said
    assert status(name).runs[0].state == "stopped"

    (tmp_path / "wait").unlink()
    (tmp_path / "t.csv").unlink()
    module.write_text(SLOW_MODEL + "# edited")
    with pytest.raises(InputError, match=f"{module.name} has changed"):
        resume(name)
    module.write_text(SLOW_MODEL)
    done = run_command("resume", name, "--json")
    assert json.loads(done.stdout)["trials"]["complete"] == 2, done.stderr
    assert_logged_once(client, name)
