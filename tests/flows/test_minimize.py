import os
import threading
import time
from collections import Counter

import pytest
from helpers import trial_params, trial_runs
from prefect import flow
from prefect.client.schemas.filters import FlowRunFilter

from prefect_hpo import InputError, SearchError, minimize

LINE = {"x": {"low": -5.0, "high": 5.0}}


def bowl(params):
    return (params["x"] - 1) ** 2


def run(objective, space, name, **options):
    return minimize(objective, space, name=name, progress=False, **{"workers": 1, **options})


def task_runs(prefect_client, result):
    only = FlowRunFilter(id={"any_": [result.flow_run_id]})
    return prefect_client.read_task_runs(flow_run_filter=only, limit=200)


def test_every_trial_is_a_child_run_and_short_jobs_share_tasks(name, client, prefect_client):
    result = run(bowl, LINE, name, trials=60, workers=2)

    runs = trial_runs(client, result)
    assert result.best_value < 0.01
    assert result.trials == {"complete": 60, "pruned": 0, "failed": 0}
    assert [r.data.metrics["value"] for r in runs] == [bowl(trial_params(r)) for r in runs]
    assert min(r.data.metrics["value"] for r in runs) == result.best_value
    assert {(r.info.status, r.data.tags["hpo.state"]) for r in runs} == {("FINISHED", "complete")}
    assert client.get_run(result.run_id).info.status == "FINISHED"
    assert 8 <= sum(t.name.startswith("train") for t in task_runs(prefect_client, result)) < 40


def test_prefect_holds_every_task_run_with_its_edges(name, prefect_client):
    result = run(bowl, LINE, name, trials=3, strategy="random")

    runs = {each.id: each for each in task_runs(prefect_client, result)}
    step = {key: each.task_key.partition("-")[0] for key, each in runs.items()}
    edges = Counter(
        (step[source.id], step[key])
        for key, each in runs.items()
        for sources in each.task_inputs.values()
        for source in sources
    )
    assert all(each.state.is_completed() for each in runs.values())
    for edge in [("sample", "train"), ("train", "evaluate"), ("evaluate", "prune")]:
        assert edges[edge] == 3
    assert edges["prune", "sample"] >= 2
    flow_id = prefect_client.read_flow_run(result.flow_run_id).flow_id
    assert prefect_client.read_flow(flow_id).name == "hpo-random"


def test_a_bad_fit_costs_only_its_own_trial(name, client):
    def objective(params):
        match params["does"]:
            case "raise":
                raise ValueError("planted")
            case "hang":
                time.sleep(600)
            case "crash":
                os.abort()
            case "exit":
                raise SystemExit(0)
            case "nan":
                return float("nan")
            case "minus infinity":
                return float("-inf")
        return 1.0

    ways = ["raise", "hang", "crash", "exit", "nan", "minus infinity", "work"]
    result = run(objective, {"does": ways}, name, strategy="grid", trial_timeout=3, workers=2)

    runs = {trial_params(each)["does"]: each for each in trial_runs(client, result)}
    assert result.best_params == {"does": "work"}
    assert result.trials == {"complete": 1, "pruned": 0, "failed": 6}
    causes = {"raise": "planted", "hang": "trial_timeout", "crash": "SIGABRT", "nan": "nan"}
    for way, cause in causes.items():
        assert cause in runs[way].data.tags["hpo.error"]
        assert runs[way].info.status == "FAILED"
        assert "value" not in runs[way].data.metrics


def test_a_search_whose_early_trials_all_fail_stops_with_the_cause(name, client):
    with pytest.raises(SearchError, match=r"(?s)10 in all.*KeyError: 'y'"):
        run(lambda params: params["y"], LINE, name, trials=500)

    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert Counter(each.info.status for each in runs) == {"FAILED": 11}


def test_the_timeout_kills_a_fit_in_flight(name):
    def objective(params):
        time.sleep(600 * (params["x"] > 0))
        return 1.0

    start = [{"x": -1.0}, {"x": 1.0}]
    result = run(objective, LINE, name, start=start, timeout=2)

    assert (result.stopped_by, result.trials["complete"], result.trials["pruned"]) == (
        "timeout",
        1,
        1,
    )


def test_the_seed_fixes_the_trials_whatever_the_name_or_their_speed(name, client):
    def slow_bowl(params):
        time.sleep(0.1 * (params["x"] > 0))
        return bowl(params)

    first, second = (
        [trial_params(r) for r in trial_runs(client, run(objective, LINE, each, trials=25, seed=3))]
        for objective, each in [(bowl, name), (slow_bowl, f"{name}_b")]
    )
    assert first == second


def test_a_promoted_trial_continues_from_its_checkpoint(name, client, shared_home):
    def train(params, budget, checkpoint):
        checkpoint["budgets"] = [*checkpoint.get("budgets", []), budget]
        return {"value": bowl(params) + 1 / budget, "steps": len(checkpoint["budgets"])}

    result = run(train, LINE, name, strategy="asha", trials=27, max_budget=9)

    runs = trial_runs(client, result)
    pruned = [each for each in runs if each.data.tags["hpo.state"] == "pruned"]
    curve = client.get_metric_history(runs[result.best_trial].info.run_id, "curve")
    assert result.measures == {"steps": 3}
    assert [point.step for point in curve] == [1, 3, 9]
    assert len(pruned) == result.trials["pruned"] > 15
    assert all(each.info.status == "KILLED" and "value" not in each.data.metrics for each in pruned)
    assert not list((shared_home / "searches" / name).rglob("*.pickle"))


def test_objectives_give_a_front_within_the_constraints(name):
    def objective(params):
        return {"value": -params["x"], "cost": params["x"] ** 2}

    result = run(objective, LINE, name, trials=30, objectives=["cost"], constraints={"cost": 9})

    assert 2 < result.best_params["x"] <= 3
    assert len(result.pareto_front) > 3
    by_value = sorted(result.pareto_front, key=lambda point: point["value"])
    assert [p["cost"] for p in by_value] == sorted((p["cost"] for p in by_value), reverse=True)
    with pytest.raises(SearchError, match="No trial met the constraints"):
        run(objective, LINE, name, trials=3, constraints={"cost": -1})


def test_long_values_and_odd_names_are_logged(name, client):
    space = {"a[0]=(x)": ["y" * 9000], "a_0___x_": [len, max]}
    result = run(lambda params: float(params["a_0___x_"] is max), space, name, strategy="grid")

    assert result.best_params == {"a[0]=(x)": "y" * 9000, "a_0___x_": len}
    assert [len(each.data.params) for each in trial_runs(client, result)] == [2, 2]


def test_a_search_is_a_subflow_of_a_users_flow(name, prefect_client):
    from prefect_hpo.deployments.servers.prefect_server import prefect_api

    @flow
    def pipeline():
        return run(bowl, LINE, name, trials=2)

    with prefect_api():
        result = pipeline()

    assert prefect_client.read_flow_run(result.flow_run_id).parent_task_run_id is not None


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (bowl, {"strategy": "tpee"}, "Did you mean 'tpe'"),
        (bowl, {"strategy": {"name": "tpe", "startups": 3}}, "Did you mean 'startup'"),
        (bowl, {"strategy": "asha"}, r"f\(params, budget\)"),
        (bowl, {"strategy": "manual"}, "under `start`"),
        (bowl, {"trails": 3}, "Did you mean 'trials'"),
        (bowl, {"max_budget": 3}, "max_budget needs"),
        (bowl, {"start": [{"x": 9}]}, "does not allow"),
        (lambda x, y: 0, {}, "cannot be called with a dict"),
        (lambda params: LOCK and 0, {}, "cannot be saved"),
    ],
)
def test_bad_input_is_refused_before_the_search(name, client, objective, options, message):
    with pytest.raises(InputError, match=message):
        run(objective, LINE, name, **options)

    assert client.get_experiment_by_name(name) is None
