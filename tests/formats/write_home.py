"""Writes a home with the installed prefect-hpo: python tests/formats/write_home.py

Run it at a release. A version's folder in `homes` is never written again.
"""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import sysconfig
import tarfile
import time
from contextlib import closing
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
# MLflow and the snapshots keep absolute paths, so the home is written where they tell nothing.
ROOT = Path("/tmp/prefect-hpo-fixture")
HOME, STUDIES, PYTHON = ROOT / "home", ROOT / "studies", ROOT / "env" / "bin" / "python"
COMMAND = [PYTHON, PYTHON.with_name("prefect-hpo")]
FILES = {
    "churn.yaml": """\
data: {source: churn.csv, target: churn}
model: linear
cv: 3
strategy: random
budget: {trials: 3}
workers: 1
""",
    "demand.yaml": """\
data: {source: demand.csv, target: rides, time: day}
model: linear
cv: 3
strategy: random
budget: {trials: 3}
workers: 1
""",
    "network.yaml": """\
data: {source: churn.csv, target: churn}
model: mlp
space:
  hidden_layer_sizes: [[8]]
  learning_rate_init: {low: 0.003, high: 0.1, log: true}
  alpha: {low: 0.0001, high: 1, log: true}
metric: neg_log_loss
cv: 2
strategy: {name: pbt, population: 5, steps: 6}
budget: {trials: 10, max_budget: 18}
workers: 1
""",
    "valley.py": """\
import time

SPACE = {"rate": {"low": 0.01, "high": 0.4, "log": True}, "start": [3, 5, 8]}
OPTIONS = {"name": "valley", "strategy": "asha", "trials": 16, "max_budget": 9, "workers": 1}


def descend(params, budget, checkpoint):
    time.sleep(0.05)
    weight = checkpoint.get("weight", params["start"])
    for _ in range(checkpoint.get("steps", 0), budget):
        weight -= params["rate"] * 2 * weight
    checkpoint.update(weight=weight, steps=budget)
    return weight**2
""",
}
MINIMIZE = "import prefect_hpo, valley as v; prefect_hpo.minimize(v.descend, v.SPACE, **v.OPTIONS)"
KILLED = {"network": [*COMMAND, "tune", "network.yaml"], "valley": [PYTHON, "-c", MINIMIZE]}


def journal_of(home, name):
    (path,) = home.glob(f"searches/{name}/*/journal.jsonl")
    return path


def fits_in(journal):
    """What each job was asked to do, and the losses that they gave."""
    events = [json.loads(line) for line in journal.read_text().splitlines()[1:]]
    jobs = [event["job"] for event in events if event["event"] == "asked"]
    return (
        [{key: job[key] for key in ("trial", "params", "budget", "parent")} for job in jobs],
        [event["result"]["loss"] for event in events if event["event"] == "scored"],
    )


def client_of(home):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{home}/mlflow.db")


def runs_of(home, name):
    """A study's one parent run, and its other runs in trial order."""
    client = client_of(home)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    (parent,) = [run for run in runs if "hpo.trial" not in run.data.tags]
    runs.remove(parent)
    return parent, sorted(runs, key=lambda run: int(run.data.tags["hpo.trial"]))


def predictions(home, name, number, table):
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(client_of(home).get_model_version(name, number).source)
    rows = pd.read_csv(table).iloc[:12, :-1]
    method = {"method": "predict_proba"} if name == "churn" else None
    return np.ravel(model.predict(rows, params=method)).tolist()


def demand_table(rows):
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=rows)
    warmth, sky = rng.normal(15, 8, rows).round(1), rng.choice(["clear", "rain"], rows)
    rides = 200 + 6 * warmth - 50 * (sky == "rain") + rng.normal(0, 15, rows)
    return pd.DataFrame({"day": days, "warmth": warmth, "sky": sky, "rides": rides.round()})


def install_below_root():
    """This Python and its packages under other paths, since a snapshot holds `sys.path`."""
    (base := ROOT / "python").symlink_to(sys.base_prefix)
    PYTHON.parent.mkdir(parents=True)
    PYTHON.symlink_to(base / "bin" / f"python{sysconfig.get_python_version()}")
    (ROOT / "env" / "pyvenv.cfg").write_text(f"home = {base}/bin\n")
    shutil.copy(Path(sys.executable).with_name("prefect-hpo"), PYTHON.parent)
    installed = Path(sysconfig.get_path("purelib"))
    packages = ROOT / "env" / installed.relative_to(sys.prefix)
    shutil.copytree(Path(find_spec("prefect_hpo").origin).parent, packages / "prefect_hpo")
    for each in installed.iterdir():
        if each.suffix != ".pth" and each.name != "prefect_hpo":
            (packages / each.name).symlink_to(each)


def start(command, home):
    places = {"PREFECT_HPO_HOME": home, "PYTHONPATH": STUDIES, "TMPDIR": ROOT / "tmp"}
    environment = os.environ | {key: str(value) for key, value in places.items()}
    return subprocess.Popen(command, cwd=STUDIES, env=environment, stdout=subprocess.PIPE)


def run(command, home=HOME):
    with start(command, home) as process:
        output = process.stdout.read()
    assert process.returncode == 0, command
    return output


def tune(name, table):
    table.to_csv(STUDIES / f"{name}.csv", index=False)
    return json.loads(run([*COMMAND, "tune", f"{name}.yaml", "--json"]))


def kill_midway(name):
    """Gives what an unbroken search does, and what MLflow had of the killed one."""
    run(KILLED[name], unbroken := ROOT / "unbroken")
    jobs, losses = fits_in(journal_of(unbroken, name))
    states = [trial.data.tags["hpo.state"] for trial in runs_of(unbroken, name)[1]]
    with start(KILLED[name], HOME) as process:
        done = 0
        while done < 0.7 * len(jobs):
            assert process.poll() is None
            time.sleep(0.005)
            paths = HOME.glob(f"searches/{name}/*/journal.jsonl")
            done = sum(path.read_text().count('"scored"') for path in paths)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    time.sleep(10)  # Its worker and its server end by themselves.

    (parent, trials), journal = runs_of(HOME, name), journal_of(HOME, name)
    copy = Path(parent.info.artifact_uri.removeprefix("file://"), journal.name)
    assert copy.stat().st_size < journal.stat().st_size
    assert 0 < len(trials) < len(states) and len(fits_in(journal)[0]) < len(jobs)
    return {"run_id": parent.info.run_id, "states": states, "jobs": jobs, "losses": losses}


def pack(archive):
    kept = ROOT / "kept"
    for name in ("artifacts", "searches"):
        shutil.copytree(HOME / name, kept / name, ignore=shutil.ignore_patterns("__pycache__"))
    # A backup takes in what the killed searches left in the write-ahead log.
    with (
        closing(sqlite3.connect(HOME / "mlflow.db")) as source,
        closing(sqlite3.connect(kept / "mlflow.db")) as copy,
    ):
        source.backup(copy)
    package = Path(find_spec("prefect_hpo").origin).parents[1]
    places = [HERE.parents[1], package, sys.prefix, sys.base_prefix, f"{Path.home()}/"]
    for file in (each for each in kept.rglob("*") if each.is_file()):
        found = [place for place in places if str(place).encode() in file.read_bytes()]
        assert not found, f"{file} names {found}"

    def without_owner(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(archive, "w:xz") as tar:
        for each in sorted(kept.iterdir()):
            tar.add(each, each.name, filter=without_owner)


def write(target):
    from helpers import churn_table

    for folder in (STUDIES, ROOT / "tmp"):
        folder.mkdir()
    for name, text in FILES.items():
        (STUDIES / name).write_text(text)
    tables = {"churn": churn_table(400), "demand": demand_table(300)}
    expected = {"python": list(sys.version_info[:2]), "home": str(HOME)}
    for name, sizes in {"churn": [200, 300], "demand": [220]}.items():
        results = [tune(name, tables[name][:rows]) for rows in sizes]
        assert all(result["promoted"] for result in results), results
        expected[name] = {
            "versions": [
                {key: result[key] for key in ("version", "decision", "rows", "holdout_score")}
                for result in results
            ],
            "predictions": [
                predictions(HOME, name, result["version"], STUDIES / f"{name}.csv")
                for result in results
            ],
        }
    assert list(HOME.glob("artifacts/demand/**/scored"))
    expected |= {name: kill_midway(name) for name in KILLED}

    shutil.copytree(STUDIES, target)
    pack(target / "home.tar.xz")
    for name, table in tables.items():
        table.to_csv(target / f"{name}-grown.csv", index=False)
        expected[name]["champion_score"] = tune(name, table)["champion_score"]
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    if (folder := HERE / "homes" / version("prefect-hpo")).exists():
        sys.exit(f"{folder} exists, and a release's home is never written again.")
    sys.path.insert(0, str(HERE.parent))
    for variable in [each for each in os.environ if each.startswith(("PREFECT_", "MLFLOW_"))]:
        del os.environ[variable]
    os.environ.update(
        DO_NOT_TRACK="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
        PYTHONDONTWRITEBYTECODE="1",
    )
    ROOT.mkdir()
    try:
        install_below_root()
        write(ROOT / "written")
        shutil.copytree(ROOT / "written", folder)
    finally:
        shutil.rmtree(ROOT)
