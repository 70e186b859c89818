"""Holds, offers, checks and rollbacks, on real Prefect and MLflow."""

import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from helpers import run_command
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

from prefect_hpo import InputError, check, flows, promote, status, tune
from prefect_hpo.registry.versions import Registry

QUICK = {"model": "linear", "strategy": "random", "cv": 2, "workers": 1, "budget": {"trials": 1}}


def sales(rows):
    a, b, c, noise = np.random.default_rng(0).normal(size=(rows, 4)).T
    return pd.DataFrame({"a": a, "b": b, "c": c, "y": 10 + 3 * a + b + c + noise / 2})


@pytest.fixture
def study(name, tmp_path):
    """Writes the table, and gives the study file's path."""

    def on(table, **settings):
        table.to_csv(tmp_path / "rows.csv", index=False)
        data = {"source": "rows.csv", "target": "y"}
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"data": data, **QUICK, **settings}))
        return str(tmp_path / f"{name}.yaml")

    return on


def served(client, name, reference="champion"):
    return mlflow.pyfunc.load_model(Registry(client, name).version(reference).source)


def test_holds_pile_up_until_a_repair(name, study, api, heard):
    assert flows.retune(study(sales(500))).decision == "first"
    broken = study(sales(505).assign(a=np.nan))
    held = flows.retune(broken)
    assert (held.decision, held.version, held.stopped_by) == ("held", 2, "held")
    assert "can no longer serve: the column 'a' is empty" in held.reason
    assert [event for event, _ in heard] == ["promoted", "degraded", "held"]
    assert heard[-1][1]["suspect"] == held.suspect == ["The column 'a' is empty."]
    assert (status(name).health, status(name).stale) == ("cannot_serve", True)

    table = sales(560)
    zeroed = study(table.assign(y=table.y.where(table.index < 500, 0)))
    assert [flows.retune(zeroed).version for _ in range(2)] == [3, None]
    found = status(name)
    assert (found.holds_in_a_row, found.stale) == (3, True)
    assert "The last 3 runs were held" in found.stale_reason

    assert flows.retune(study(table)).decision == "refreshed"
    assert not status(name).stale


def test_a_table_too_broken_to_split_is_held(name):
    def run(table):
        return tune(table, name=name, target="y", time="t", progress=False, **QUICK)

    table = sales(800).assign(y=lambda t: t.y > 10, t=np.arange(800))
    assert run(table.head(600)).promoted
    held = run(table.assign(y=table.y & (table.t < 600)))
    assert (held.decision, held.version, held.champion_version) == ("held", None, 1)
    assert "is always False" in held.reason
    assert run(table.head(10)).decision == run(table.assign(y=True)).decision == "held"


def test_a_new_column_is_withheld_and_offered_if_it_helps(name, client):
    def run(table):
        return tune(table, name=name, target="y", progress=False, **QUICK)

    later = sales(1200).tail(300)
    run(sales(500).drop(columns="c"))
    result = run(sales(900))
    assert (result.decision, result.champion_version, result.offered_version) == ("refreshed", 2, 3)
    errors = [
        root_mean_squared_error(later.y, served(client, name, alias).predict(later[columns]))
        for alias, columns in {"champion": ["a", "b"], "challenger": ["a", "b", "c"]}.items()
    ]
    assert errors == pytest.approx([1.25**0.5, 0.5], rel=0.1)
    promote(name, 3)
    assert run(sales(1000).assign(noise=np.sin(np.arange(1000)))).offered_version is None


def test_check_scores_new_rows_and_sees_drift(name, client, study, api, heard, tmp_path):
    path, new = study(sales(600)), sales(900).tail(300)
    assert flows.check(path) is None
    tune(path, progress=False)
    assert check(path).state == "unknown"

    sound = check(name, sales(900))
    error = root_mean_squared_error(new.y, served(client, name).predict(new[["a", "b", "c"]]))
    assert (sound.state, sound.rows, sound.score) == ("sound", 300, pytest.approx(-error))
    assert client.get_run(sound.run_id).data.metrics["new_score"] == sound.score
    assert check(name, new.drop(columns="y")).state == "sound"
    drifted = check(name, new.drop(columns="y").assign(a=new.a + 1.5))
    assert (drifted.degraded, len(drifted.drift)) == (True, 1)
    assert check(name, new.drop(columns="b")).state == "cannot_serve"
    with pytest.raises(InputError, match="needs the study file"):
        check(name, new, retune=True)

    moved = pd.concat([sales(600), new.assign(y=new.y + new.b)])
    printed = run_command("check", study(moved), "--json")
    assert (printed.returncode, json.loads(printed.stdout)["state"]) == (3, "degraded")
    assert check(name, new.drop(columns="y")).state == "sound"
    found = status(name)
    assert (found.stale, found.health, len(found.runs)) == (True, "degraded", 1)

    heard.clear()
    result = flows.check(study(moved, check={"interval": "1h", "retune": True}))
    assert (heard[0][0], heard[0][1]["version"]) == ("degraded", 1)
    assert result.retune.version == 2


def test_a_scheduled_run_rolls_back_a_beaten_champion(name, study, api, heard):
    tune(study(sales(500)), progress=False)
    weak = tune(study(sales(600)), model=Ridge(alpha=900), progress=False)
    assert (weak.decision, weak.kept_recipe, weak.offered_version) == ("refreshed", True, 3)
    promote(name, 3)

    table = sales(800)
    broken = flows.check(study(table.assign(y=table.y.where(table.index < 600, 0))))
    assert (broken.degraded, broken.restored_version) == (True, None)
    result = flows.retune(study(table))
    assert heard[-2][1]["restored_version"] == 2
    assert "version 2 is the champion again" in result.health["reason"]
    assert (result.decision, result.champion_version) == ("refreshed", 4)
