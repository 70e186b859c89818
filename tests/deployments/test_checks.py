"""What `serve` and `deploy` refuse, and the files under deployments/."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from helpers import run_command
from prefect.flows import load_flow_from_entrypoint
from ruamel.yaml import YAML

from prefect_hpo import InputError
from prefect_hpo.deployments import deploying
from prefect_hpo.deployments.definitions import check_study, load_studies, serve_studies
from prefect_hpo.deployments.schedules import next_due
from prefect_hpo.flows import retune
from prefect_hpo.study.loading import load_study, parse_settings
from prefect_hpo.study.schema import Schedule

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"


def study_file(folder, source="s3://bucket/rows.csv", **settings):
    path = folder / "study.yaml"
    path.write_text(json.dumps({"data": {"source": source, "target": "y"}, **settings}))
    return path


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (None, "has no schedule"),
        ({"cron": "every night"}, "not a cron expression"),
        ({"cron": "0 3 30 2 *"}, "ever fires"),
        ({"cron": "0 3 * * *", "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"interval": "1ms"}, "between 1s and"),
    ],
)
def test_a_bad_schedule_is_refused_before_any_server_starts(schedule, message, tmp_path):
    with pytest.raises(InputError, match=f"study.yaml.*{message}"):
        serve_studies([study_file(tmp_path, schedule=schedule)], port=-1)


def test_two_studies_cannot_share_a_name(tmp_path):
    with pytest.raises(InputError, match="named 'study'"):
        load_studies([study_file(tmp_path)] * 2)


def test_the_next_run_follows_the_calendar():
    saturday = datetime(2025, 3, 29, 12, tzinfo=UTC)  # Berlin's clocks go forward that night.
    nightly = Schedule(cron="0 4 * * *", timezone="Europe/Berlin")
    assert next_due(nightly, saturday) == datetime(2025, 3, 30, 2, tzinfo=UTC)
    assert next_due(Schedule(interval="7d"), saturday) == datetime(2025, 3, 31, tzinfo=UTC)


def test_deploy_refuses_an_inline_credential_without_showing_it(tmp_path):
    source = {"query": "SELECT 1", "connection": "postgresql://me:hunter2@db.invalid/rows"}
    done = run_command("deploy", study_file(tmp_path, source), "--pool", "any")
    assert done.returncode == 2
    assert "${secret:name}" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("https://me:hunter2@mlflow.invalid", "holds a credential"),
        ("sqlite:///mlflow.db", "relative path"),
        ("sqlite:////srv/mlflow.db", "would lose it"),
        ("http://localhost:5000", "would lose it"),
        ("http://[::1]:5000", "would lose it"),
    ],
)
def test_a_registry_that_workers_would_lose_is_refused(uri, message):
    with pytest.raises(InputError, match=message):
        deploying.check_stores({"MLFLOW_TRACKING_URI": uri})
        deploying.require_remote_stores({"MLFLOW_TRACKING_URI": uri})


def test_models_must_not_be_kept_in_a_local_folder(name, client):
    with pytest.raises(InputError, match="local folder"):
        deploying.require_remote_artifacts(name)
    client.create_experiment(name, "s3://bucket/models")
    deploying.require_remote_artifacts(name)


@pytest.mark.parametrize(
    ("settings", "lost"),
    [
        ({"source": "rows/*.csv"}, "rows/"),
        ({"source": "file:///srv/rows.csv"}, "/srv/rows.csv"),
        ({"source": "http://127.0.0.1:8000/rows.csv"}, "127.0.0.1"),
        ({"source": {"query": "SELECT 1", "connection": "sqlite:///rows.db"}}, "rows.db"),
        ({"source": "beside_the_study:rows"}, "beside_the_study.py"),
        ({"model": ["linear", {"name": "beside_the_study.Model"}]}, "beside_the_study.py"),
        ({"precedents": [{"csv": "old.csv", "score": "s", "direction": "maximize"}]}, "old.csv"),
        ({"source": "https://data.invalid/rows.csv", "model": "sklearn.svm.SVC"}, None),
        ({"space": {"C": {"low": 1e-5, "high": 10.0}, "a": ["no", None]}, "register": False}, None),
        ({"source": {"query": "SELECT 1", "connection": "${secret:warehouse}"}}, None),
    ],
)
def test_only_a_study_that_needs_nothing_from_this_machine_is_portable(settings, lost, tmp_path):
    (tmp_path / "beside_the_study.py").touch()
    study = load_study(study_file(tmp_path, **settings))
    if lost is None:
        deploying.require_portable(study)
        sent = parse_settings(deploying.contents(study), "")
        assert load_study(sent, folder=study.folder) == study
    else:
        with pytest.raises(InputError, match=f"{lost}.*--shared-disk"):
            deploying.require_portable(study)


def test_a_study_is_checked_even_when_its_data_is_not(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'linear'"):
        check_study(load_study(study_file(tmp_path, model="liner")), reads_data=False)


def test_prefect_yaml_agrees_with_its_studies(shared_home):
    listed = YAML(typ="safe").load(DEPLOYMENTS / "prefect.yaml")["deployments"]
    studies = load_studies([DEPLOYMENTS / each["parameters"]["study"] for each in listed])
    assert len(studies) == 2
    for entry, study in zip(listed, studies.values(), strict=True):
        assert load_flow_from_entrypoint(entry["entrypoint"]) is retune
        assert entry["name"] == study.name
        assert entry["schedules"] == [
            {"cron": study.schedule.cron, "timezone": study.schedule.timezone or "UTC"}
        ]
        check_study(study)
