import json
import math
import traceback

import optuna
import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from prefect_hpo.core.errors import InputError
from prefect_hpo.study.sources import PrecedentSource
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.tracking import store
from prefect_hpo.tracking.precedents import load_precedents

SPACE = parse_space(
    {
        "rate": {"low": 1e-4, "high": 1.0, "log": True},
        "depth": {"low": 1, "high": 9},
        "cap": [None, 1, 1.0, True, "none", (8, 8), 32],
    }
)
CSV = {"csv": "runs.csv", "score": "auc", "direction": "maximize"}
OPTUNA = {"optuna": "old", "storage": "sqlite:///optuna.db"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HPO_HOME", str(tmp_path_factory.mktemp("home")))
        return MlflowClient(store.embedded_uri())


def load(folder, client=None, **given):
    source = PrecedentSource.parse(given, "precedents")
    return load_precedents(source, SPACE, folder=str(folder), client=lambda: client)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "exactly one"),
        ({**CSV, "mlflow": "a"}, "exactly one"),
        ({"csv": "a.csv", "score": "auc"}, "direction"),
        ({"optuna": "old"}, "storage"),
        ({"mlflow": "a", "storage": "sqlite:///a.db"}, "go together"),
        ({"optuna": "old", "storage": "optuna.db"}, "database URL"),
    ],
)
def test_an_incomplete_source_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        PrecedentSource.parse(given, "precedents")


def test_csv_values_are_typed_and_brought_into_the_space(tmp_path):
    (tmp_path / "runs.csv").write_text(
        "params_rate,params.depth,cap,other,auc\n"
        "1e-3,3.0,None,x,0.9\n5,40,1.0,x,0.8\n0.1,,1,x,0.7\n0.1,2,true,x,0.6\n0.1,2,none,x,0.5\n"
        '0.1,2,"(8, 8)",x,0.4\n0.1,2,32.0,x,0.3\n0.1,2,,x,0.2\n0.1,2,1,x,\n0.1,2,1,x,inf\n'
    )
    found = load(tmp_path, **CSV)
    assert [each.loss for each in found] == [-0.9, -0.8, -0.7, -0.6, -0.5, -0.4, -0.3, -0.2]
    caps = json.dumps([each.params["cap"] for each in found])
    assert caps == '[null, 1.0, 1, true, "none", "[8, 8]", 32, null]'
    numbers = [(each.params["rate"], each.params["depth"]) for each in found[:3]]
    assert json.dumps(numbers) == "[[0.001, 3], [1.0, 9], [0.1, 5]]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alpha,auc\n1,0.5\n", "shares no parameter"),
        ("rate,aucs\n1,0.5\n", "Did you mean 'aucs'"),
        ("rate,auc\n1,high\n", "finite score"),
        (None, "no file runs.csv"),
    ],
)
def test_a_useless_csv_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "runs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path, **CSV)


@pytest.fixture(scope="module")
def optuna_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optuna")
    storage = optuna.storages.RDBStorage(f"sqlite:///{folder}/optuna.db")
    for name, directions in {"old": ["maximize"], "two": ["maximize", "minimize"]}.items():
        study = optuna.create_study(study_name=name, storage=storage, directions=directions)
        for state, value in (("COMPLETE", 0.9), ("COMPLETE", math.inf), ("PRUNED", 0.1)):
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState[state],
                    params={"depth": 4},
                    distributions={"depth": optuna.distributions.IntDistribution(1, 20)},
                    values=[value, 3 * value][: len(directions)],
                )
            )
    storage.engine.dispose()
    return folder


def test_optuna_gives_complete_trials_in_its_own_direction(optuna_folder, monkeypatch):
    monkeypatch.setenv("OLD_STUDIES", "sqlite:///optuna.db")
    (found,) = load(optuna_folder, optuna="old", storage="${OLD_STUDIES}")
    assert (found.params["depth"], found.loss) == (4, -0.9)
    assert "optuna.db" not in found.source
    (second,) = load(optuna_folder, **{**OPTUNA, "optuna": "two", "score": 1})
    assert second.loss == 2.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"direction": "minimize"}, "recorded direction is maximize"),
        ({"optuna": "olds"}, "Did you mean 'old'"),
        ({"optuna": "two"}, "several objectives"),
        ({"score": "auc"}, "Unknown objective"),
        ({"storage": "sqlite:///absent.db"}, "does not exist"),
        ({"storage": "${HPO_UNSET_STORAGE}"}, "environment variable HPO_UNSET_STORAGE"),
    ],
)
def test_optuna_mistakes_are_named_and_create_nothing(optuna_folder, change, message):
    with pytest.raises(InputError, match=message):
        load(optuna_folder, **{**OPTUNA, **change})
    assert [path.name for path in optuna_folder.iterdir()] == ["optuna.db"]


@pytest.mark.parametrize("password", ["hunter2", "${DB_PASSWORD}"])
def test_a_password_reaches_no_message(tmp_path, monkeypatch, password):
    def refuse(url, **options):
        raise ConnectionError(f"cannot log in to {url}")

    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    monkeypatch.setattr(optuna.storages, "RDBStorage", refuse)
    source = PrecedentSource(optuna="old", storage=f"postgresql://me:{password}@db.invalid/a")
    with pytest.raises(InputError, match="cannot log in") as caught:
        load_precedents(source, SPACE, folder=str(tmp_path), client=None)
    shown = "".join(traceback.format_exception(caught.value)) + repr(source) + source.label
    assert "hunter2" not in shown
    assert source.has_inline_secret == (password == "hunter2")


def log(client, experiment, params, metrics, tags=None, status="FINISHED"):
    found = client.get_experiment_by_name(experiment)
    number = found.experiment_id if found else client.create_experiment(experiment, "/unused")
    run = client.create_run(number, tags=tags).info.run_id
    points = [Metric(key, value, 0, 0) for key, value in metrics.items()]
    client.log_batch(run, points, [Param(key, str(value)) for key, value in params.items()])
    client.set_terminated(run, status)


def test_any_experiment_is_read_past_the_first_page(client, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "RUNS_PER_PAGE", 2)
    for depth in range(1, 6):
        log(client, "theirs", {"depth": depth, "cap": None}, {"score": depth / 10})
    log(client, "theirs", {"depth": 9}, {"score": 0.0}, status="FAILED")
    log(client, "theirs", {"depth": 9}, {"score": math.inf})
    log(client, "theirs", {"depth": 9}, {"seconds": 1.0})
    log(client, "theirs", {"summary": "yes"}, {"score": 0.1})
    found = load(tmp_path, client, mlflow="theirs", score="score", direction="minimize")
    results = sorted((each.params["depth"], each.params["cap"], each.loss) for each in found)
    assert results == [(depth, None, depth / 10) for depth in range(1, 6)]
    for given, message in [
        ({"score": "score"}, "which way is better"),
        ({"direction": "minimize"}, "score, seconds"),
        ({"score": "scores", "direction": "minimize"}, "Did you mean 'score'"),
        ({"mlflow": "their"}, "Did you mean 'theirs'"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, client, **{"mlflow": "theirs", **given})


def test_our_own_runs_need_no_direction_and_each_search_is_its_own_source(client, tmp_path):
    def trial(search, state, metrics):
        tags = {"hpo.state": state, "hpo.params": '{"depth": 2}', "mlflow.parentRunId": search}
        log(client, "ours", {}, metrics, tags)

    trial("a" * 32, "complete", {"score": 0.8})
    trial("a" * 32, "pruned", {"curve": 0.1})
    trial("b" * 32, "complete", {"value": 5.0})
    log(client, "ours", {"depth": 2}, {"score": 0.99})
    found = load(tmp_path, client, mlflow="ours")
    assert sorted((each.loss, each.params["depth"]) for each in found) == [(-0.8, 2), (5.0, 2)]
    assert len({each.source for each in found}) == 2
    with pytest.raises(InputError, match="recorded direction"):
        load(tmp_path, client, mlflow="ours", score="score", direction="minimize")
