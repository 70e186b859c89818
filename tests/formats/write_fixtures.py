"""Writes the fixtures of today's formats: python tests/formats/write_fixtures.py

Run it before a release. A released version's folder is never written again.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
STUDY = """\
version: 1
name: fixture
data: {source: table.csv, target: churn}
model: linear
space:
  C: {low: 0.01, high: 100, log: true}
metric: roc_auc
cv: 3
strategy: {name: random}
budget: {trials: 4, timeout: 10m}
workers: 1
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
"""


def record(run):
    return {
        "name": run.info.run_name,
        "run_id": run.info.run_id,
        "status": run.info.status,
        "start_time": run.info.start_time,
        "end_time": run.info.end_time,
        **run.data.to_dictionary(),
    }


def write(target, scratch):
    import mlflow.pyfunc
    from helpers import churn_table, trial_runs

    from prefect_hpo import tune
    from prefect_hpo.registry.versions import Registry
    from prefect_hpo.tracking.store import connect

    (table := churn_table(150)).to_csv("table.csv", index=False)
    Path("study.yaml").write_text(STUDY)
    result, client = tune("study.yaml", progress=False), connect()
    registry = Registry(client, result.name)
    with registry.downloaded(champion := registry.version("champion")) as model:
        shutil.copytree(model, target / "model", ignore=shutil.ignore_patterns("__pycache__"))
        rows = table.drop(columns="churn")
        predictions = mlflow.pyfunc.load_model(str(model)).predict(rows)
    for name in ("study.yaml", "table.csv"):
        shutil.copy(name, target)
    for name in ("journal.jsonl", "row_hashes.npy"):
        client.download_artifacts(result.run_id, name, str(target))
    runs = [client.get_run(result.run_id), *trial_runs(client, result)]
    records = {"runs": [record(run) for run in runs], "version": champion.tags}
    expected = {
        "python": list(sys.version_info[:2]),
        "scikit-learn": version("scikit-learn"),
        "best_params": result.best_params,
        "cv_score": result.cv_score,
        "predictions": "".join(label[0] for label in predictions),
    }
    for name, content in [("mlflow.json", records), ("expected.json", expected)]:
        text = json.dumps(content, indent=1).replace(str(scratch), "/scratch")
        (target / name).write_text(text + "\n")
    # MLflow notes where each of a model's files was copied from, and never reads that again.
    manifest = target / "model" / "MLmodel"
    manifest.write_text(re.sub(r"(?m)(?<=: )/.*/(?=[^/\n]+$)", "", manifest.read_text()))
    places = [str(scratch), str(HERE.parents[1]), sys.prefix, str(Path.home()) + "/"]
    for file in (each for each in target.rglob("*") if each.is_file()):
        found = [place for place in places if place.encode() in file.read_bytes()]
        assert not found, f"{file} names {found}"


if __name__ == "__main__":
    from prefect_hpo.core.process import switch_off_telemetry

    sys.path.insert(0, str(HERE.parent))
    for variable in [each for each in os.environ if each.startswith(("PREFECT_", "MLFLOW_"))]:
        del os.environ[variable]
    switch_off_telemetry()
    shutil.rmtree(folder := HERE / "fixtures" / version("prefect-hpo"), ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["PREFECT_HPO_HOME"] = f"{temporary}/home"
        os.chdir(temporary)
        write(folder, Path(temporary).resolve())
        from prefect_hpo.deployments.servers.prefect_server import leave_embedded_servers

        leave_embedded_servers()
