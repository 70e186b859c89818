"""Searches in one process leave each other, and their caller, alone."""

import json
import logging
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import mlflow.pyfunc
import pytest
from gate_helpers import Entrant, sales
from prefect import flow, task

from prefect_hpo import promote, status, tune
from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.deployments.servers.prefect_server import prefect_api, wait_for_api
from prefect_hpo.registry.bootstrap import Bootstrap

MODULE = """
from sklearn.linear_model import Ridge

class Model(Ridge):
    def predict(self, rows):
        return super().predict(rows) + {shift}

def score(model, rows, truth):
    from myshift import SHIFT
    return -abs(model.predict(rows) - SHIFT - truth).mean()
"""
ROWS = sales(200)


def study_file(folder, name, shift):
    """Each folder's model is off by its own amount, which only its own metric forgives."""
    folder.mkdir(exist_ok=True)
    (folder / "mymodels.py").write_text(MODULE.format(shift=shift))
    (folder / "myshift.py").write_text(f"SHIFT = {shift}")
    ROWS.to_csv(folder / "rows.csv", index=False)
    study = {"name": f"{name}_{shift}", "data": {"source": "rows.csv", "target": "y"}, "cv": 2}
    study |= {"model": "mymodels:Model", "metric": "mymodels:score", "space": {"alpha": [1.0]}}
    (folder / "study.yaml").write_text(json.dumps({**study, "strategy": "grid", "workers": 1}))
    return folder / "study.yaml"


def assert_tuned_its_own(client, result, shift):
    model = mlflow.pyfunc.load_model(client.get_model_version(result.name, "1").source)
    assert (model.predict(ROWS) - ROWS.y).mean() == pytest.approx(shift, abs=0.2)
    assert min(result.cv_score, result.holdout_score) > -1


def process_state():
    loggers = [logging.getLogger(name) for name in ("", "mlflow", "prefect.flow_runs")]
    levels = [(each.level, [handler.level for handler in each.handlers]) for each in loggers]
    return dict(os.environ), list(sys.path), list(sys.meta_path), levels


def test_six_studies_in_threads_each_tune_their_own_module(name, client, tmp_path):
    shifts = range(0, 60, 10)
    files = [study_file(tmp_path / str(shift), name, shift) for shift in shifts]
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda file: tune(file, progress=False), files))
    for result, shift in zip(results, shifts, strict=True):
        assert_tuned_its_own(client, result, shift)
    assert "mymodels" not in sys.modules


def test_studies_can_be_mapped_over_in_a_flow(name, client, tmp_path):
    files = [study_file(tmp_path / str(shift), name, shift) for shift in (0, 10)]

    @flow
    def both():
        return task(lambda file: tune(file, progress=False)).map(files).result()

    with prefect_api():
        wait_for_api()
        for result, shift in zip(both(), (0, 10), strict=True):
            assert_tuned_its_own(client, result, shift)


def test_an_edit_counts_from_the_next_search_and_the_process_is_left_as_it_was(
    name, client, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    assert_tuned_its_own(client, tune(study_file(tmp_path, name, 5), progress=False), 5)
    before = process_state()
    result = tune(study_file(tmp_path, name, 500), progress=False)
    assert promote(result.name, 1) == status(result.name).champion_version == 1
    assert process_state() == before
    assert not [each for each in os.environ if each.startswith("MLFLOW_HTTP")]
    assert_tuned_its_own(client, result, 500)


LATE_IMPORTS = """
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from sklearn.linear_model import Ridge

def read():
    return pd.read_csv(Path(__file__).with_name("rows.csv"))

def rows():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(read).result()

class Model(Ridge):
    def predict(self, rows):
        import myshift
        return super().predict(rows) + myshift.SHIFT

def score(model, rows, truth):
    return -abs(model.predict(rows) - import_module("myshift").SHIFT - truth).mean()
"""


def test_own_modules_find_their_neighbours_however_they_import(name, tmp_path):
    files = [study_file(tmp_path / str(shift), name, shift) for shift in (10, 20)]
    for file in files:
        file.with_name("mymodels.py").write_text(LATE_IMPORTS)
    before = list(sys.path)

    def search(file):
        options = {"source": "mymodels:rows", "register": False, "space": {"alpha": [0.5]}}
        return tune(file, progress=False, **options)

    with ThreadPoolExecutor(2) as threads:
        for result in threads.map(search, files):
            assert min(result.cv_score, result.holdout_score, result.default_score) > -1
            assert result.report_gaps == []
    assert sys.path == before
    assert not {"mymodels", "myshift"} & sys.modules.keys()


def test_bootstraps_at_once_leave_the_warning_filters_as_they_were():
    entrant = Entrant(sales(), metric="neg_median_absolute_error")
    rows = entrant.split.holdout
    predictions = entrant.table.metric.predictions(entrant.scored.predictor, rows)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(Bootstrap(rows).estimate, [predictions] * 4))
        warnings.warn("the caller's", stacklevel=1)
    assert [str(each.message) for each in heard] == ["the caller's"]


def test_only_the_thread_that_asks_has_its_warnings_ignored():
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        before = list(warnings.filters)
        with ignoring_warnings():
            warnings.warn("ours", stacklevel=1)
            (other := threading.Thread(target=warnings.warn, args=["theirs"])).start()
            other.join()
        assert warnings.filters == before
    assert [str(each.message) for each in heard] == ["theirs"]
