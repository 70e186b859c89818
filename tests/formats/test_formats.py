"""What each released version wrote must still open."""

import json
import shutil
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.entities import Metric

from benchmarks.planning import plan_of
from prefect_hpo import status
from prefect_hpo.data.known_rows import count_changed
from prefect_hpo.registry.packaging import Lineage
from prefect_hpo.study.loading import load_study
from prefect_hpo.tracking.journal import read_journal
from prefect_hpo.tracking.store import ensure_experiment
from prefect_hpo.tracking.trial_runs import as_params

VERSIONS = sorted((Path(__file__).parent / "fixtures").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def written(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "written"))


@pytest.fixture
def expected(written):
    return json.loads((written / "expected.json").read_text())


def test_the_journal_gives_its_winner(written, expected):
    header, events = read_journal(written / "journal.jsonl")
    best = (ledger := header.ledger(events)).ranked()[0]

    assert best.params == expected["best_params"]
    assert header.sign * ledger.result_of(best).loss == pytest.approx(expected["cv_score"])


def test_the_study_file_gives_the_rows_and_the_holdout_that_it_did(written, name):
    table = plan_of(load_study(written / "study.yaml", name=name)).table
    trained = table.identities[table.folds.split.search]

    assert count_changed(table.row_hashes, np.load(written / "row_hashes.npy")) == 0
    assert set(trained) == set(Lineage.load(written / "model").identities)


def test_the_mlflow_records_give_a_status_and_a_warm_start(written, expected, name, client):
    experiment, ids = ensure_experiment(client, name), {}
    for run in json.loads((written / "mlflow.json").read_text())["runs"]:
        tags = {key: ids.get(value, value) for key, value in run["tags"].items()}
        created = client.create_run(experiment, run["start_time"], tags, run["name"])
        run_id = ids[run["run_id"]] = created.info.run_id
        metrics = [Metric(key, value, run["end_time"], 0) for key, value in run["metrics"].items()]
        client.log_batch(run_id, metrics, as_params(run["params"]))
        client.set_terminated(run_id, run["status"], run["end_time"])
    client.log_artifact(next(iter(ids.values())), written / "journal.jsonl")

    (run,) = status(name).runs
    assert (run.state, run.decision, run.version, run.rows) == ("finished", "first", 1, 150)
    plan = plan_of(load_study(written / "study.yaml", name=name))
    assert plan.problem.starts[0] == expected["best_params"]


def test_the_model_predicts_as_it_did(written, expected):
    if list(sys.version_info[:2]) != expected["python"]:
        pytest.skip("A model's pickled code loads only under the Python that saved it.")
    model = mlflow.pyfunc.load_model(str(written / "model"))
    predictions = model.predict(pd.read_csv(written / "table.csv").drop(columns="churn"))

    assert "".join(label[0] for label in predictions) == expected["predictions"]
