import json
import os
import subprocess
import sys

from fault_helpers import assert_logged_once, watch_new_processes
from helpers import BIN, churn_table

from prefect_hpo.tracking.store import connect

FUNCTION = """
from prefect_hpo import minimize
minimize(lambda p: p["x"], {"x": [1, 2, 3]}, name="function", strategy="grid", workers=1)
"""


def test_searches_at_once_on_a_fresh_home_succeed_and_call_nobody(tmp_path, monkeypatch):
    churn_table(200).to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setenv("PREFECT_HPO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    table = [BIN / "prefect-hpo", "tune", "t.csv", "--target", "churn", "--model", "linear"]
    table += ["--trials", "2", "--workers", "1", "--json"]
    with monkeypatch.context() as patch:
        watch_new_processes(patch, tmp_path)
        environment = dict(os.environ)
    function = [sys.executable, "-c", FUNCTION]
    commands = [table, function, [*function[:2], FUNCTION.replace('"function"', '"other"')]]

    running = [
        subprocess.Popen(each, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
        for each in commands
    ]
    answers = [each.communicate(timeout=600)[0] for each in running]

    assert [each.returncode for each in running] == [0, 0, 0]
    assert json.loads(answers[0])["decision"] == "first"
    for name in ("t", "function", "other"):
        assert_logged_once(connect(), name)
    assert (tmp_path / "watched").read_text().count("server_process") == 1
    assert set((tmp_path / "calls").read_text().splitlines()) == {"local"}
