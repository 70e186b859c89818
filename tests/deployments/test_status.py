"""`status`, from records written straight to MLflow."""

import json
import time

import pytest

from prefect_hpo import InputError, status
from prefect_hpo.cli.status import as_text
from prefect_hpo.core.tags import Tag
from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer
from prefect_hpo.registry.versions import CHAMPION
from prefect_hpo.tracking.store import connect, ensure_experiment
from prefect_hpo.tracking.study_lock import study_lock

DAY = 86_400_000


@pytest.fixture
def record(name, client, monkeypatch):
    monkeypatch.setattr(EmbeddedServer, "_start", lambda *_: pytest.fail("started a server"))

    def record(days_ago, end="FINISHED", kind="table", **tags):
        at = int(time.time() * 1000) - int(days_ago * DAY)
        tags = {"kind": kind, "rows": 100, "schedule": '{"interval": 86400}', **tags}
        tags = {f"hpo.{key}": str(value) for key, value in tags.items()}
        run = client.create_run(ensure_experiment(client, name), at, tags)
        if end:
            client.set_terminated(run.info.run_id, end, at + 1000)

    return record


def test_a_missed_run_makes_a_study_stale_and_a_skipped_one_does_not(name, record):
    record(3, decision="first", version=1)
    assert "was due" in status(name).stale_reason
    record(0.001, kind="check", decision="skipped")
    assert not status(name).stale


def test_a_run_that_nobody_holds_has_died(name, record):
    record(0.002, decision="first", version=1)
    record(0.001, end=None)
    with study_lock(name, connect, pytest.fail):
        found = status(name)
        assert (found.runs[0].state, found.under_way, found.stale) == ("running", True, False)
    assert status(name).stale_reason == "The last run died."


def test_holds_count_back_to_the_champion(name, client, record):
    client.create_registered_model(name)
    for version, decision in enumerate(["held", "rejected", "held", "held", "held"], 1):
        client.create_model_version(name, "s3://bucket/model")
        record(0.01 - version / 1000, decision=decision, version=version)
    record(0.001, kind="check", decision="skipped")
    assert status(name).holds_in_a_row == 3
    client.set_registered_model_alias(name, CHAMPION, "4")
    found = status(name)
    assert (found.holds_in_a_row, found.champion_version, found.pinned) == (1, 4, False)
    client.set_model_version_tag(name, "4", Tag.PINNED, "true")
    assert "old, pinned" in as_text(status(name))
    assert json.loads(found.to_json())["runs"][1]["version"] == 5
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        status(f"{name}x")
