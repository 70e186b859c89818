import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import urllib.request
from contextlib import closing

import pandas as pd
import psutil
import pytest
from helpers import BIN, churn_table, run_command

PROMISED_FIELDS = """name strategy metric rows best_params cv_score holdout_score holdout_interval
trials run_id flow_run_id tracking_uri model_uri version champion_version champion_score decision
promoted reason seconds""".split()  # noqa: SIM905


def processes_on(home):
    found = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        if (process.info["environ"] or {}).get("PREFECT_HPO_HOME") == str(home):
            found.append(process)
    return psutil.wait_procs(found, timeout=5)[1]


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    return urllib.request.urlopen(request).read().decode()


def test_a_new_user_tunes_predicts_and_reviews(tmp_path):
    work, home = tmp_path / "work", tmp_path / "home"
    work.mkdir()
    table = churn_table().replace({"churn": {"Yes": "007", "No": "=1+1"}})
    table.to_csv(work / "churn.csv", index=False)
    table.iloc[:50, ::-1].drop(columns="churn").to_csv(work / "new.csv", index=False)
    environment = {k: v for k, v in os.environ.items() if k != "PREFECT_HOME"}
    environment |= {"PREFECT_HPO_HOME": str(home), "HOME": str(tmp_path)}

    def command(line):
        arguments = [BIN / "prefect-hpo", *line.split()]
        return subprocess.run(arguments, cwd=work, env=environment, capture_output=True, text=True)

    tuned = command("tune churn.csv --target churn --model linear --strategy tpe --trials 6 --json")

    result = json.loads(tuned.stdout)
    assert tuned.returncode == 0
    assert set(PROMISED_FIELDS) <= set(result)
    assert all(re.match(r"Searching |\d/6 trials", line) for line in tuned.stderr.splitlines())
    assert sorted(path.name for path in work.iterdir()) == ["churn.csv", "new.csv"]
    assert not processes_on(home)
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        tasks = dict(database.execute("select name, state_type from task_run"))
    assert set(tasks.values()) == {"COMPLETED"}
    assert {f"{step} {n}" for step in ("train", "evaluate", "prune") for n in range(6)} < set(tasks)

    predicted = pd.read_csv(io.StringIO(command("predict churn new.csv --proba").stdout), dtype=str)
    assert list(predicted) == ["prediction", "probability_007", "probability_=1+1"]
    assert set(predicted.prediction) == {"007", "'=1+1"}
    assert ((predicted.prediction == "007") == (table.churn[:50] == "007")).mean() > 0.75

    arguments = [BIN / "prefect-hpo", "ui", "--prefect-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True) as ui:
        try:
            lines = ui.stdout.readline() + ui.stdout.readline()
            mlflow_url, prefect_url = re.findall(r"http://127.0.0.1:\d+", lines)
            assert "FINISHED" in fetch(
                f"{mlflow_url}/api/2.0/mlflow/runs/get?run_id={result['run_id']}"
            )
            assert "COMPLETED" in fetch(f"{prefect_url}/api/flow_runs/{result['flow_run_id']}")
        finally:
            ui.send_signal(signal.SIGINT)
    assert ui.returncode == 0
    assert not processes_on(home)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "absent.yaml"], "Cannot read"),
        (["tune", "absent.csv"], "--target"),
        (["tune", "absent.csv", "--target", "y"], "absent.csv"),
        (["predict", "no_such_model", "rows.csv"], "no_such_model"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(shared_home, arguments, message):
    refused = run_command(*arguments)

    assert (refused.returncode, refused.stdout) == (2, "")
    assert refused.stderr.startswith("Error: ") and message in refused.stderr
    assert refused.stderr.count("\n") == 1


def test_every_listed_strategy_is_a_named_flow():
    from prefect_hpo import flows

    names = [each["name"] for each in json.loads(run_command("strategies", "--json").stdout)]

    assert {"manual", "grid", "random", "tpe", "asha"} <= set(names)
    assert [getattr(flows, n).name for n in names] == [f"hpo-{n.replace('_', '-')}" for n in names]


def test_the_package_and_its_help_import_no_heavy_library():
    script = "import sys, prefect_hpo, prefect_hpo.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "typer" in loaded.split()
    assert not {"numpy", "pandas", "prefect", "mlflow", "pydantic"} & set(loaded.split())
