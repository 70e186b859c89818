"""What every model-based sampler does, and each one's own mechanism."""

import math
from itertools import combinations

import numpy as np
import optuna
import pytest

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Precedent, Problem, Resource
from prefect_hpo.hpo_strategies.catalog import catalog, make_sampler, make_strategy
from prefect_hpo.hpo_strategies.model_based.pooling import pooled_evidence
from prefect_hpo.hpo_strategies.model_based.rbf import FIRST_RADIUS, Descent, trace_descent
from prefect_hpo.hpo_strategies.model_based.tpe import Tpe
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

STRATEGIES = [each.name for each in catalog().values() if each.family == "model based"]
UNIT = {"low": 0.0, "high": 1.0}
SQUARE = parse_space({"x": UNIT, "y": UNIT})
MIXED = parse_space(
    {
        "rate": {"low": 1e-5, "high": 1.0, "log": True},
        "depth": {"low": 1, "high": 10},
        "kind": ["a", "b", "c"],
        "degree": {"low": 0.0, "high": 1.0, "when": {"kind": "b"}},
    }
)
OPTIMISERS = ["gp", "forest", "ensemble", "rbf", "precedent_tree", "precedent_neural"]


def bowl(p):
    return (p["x"] - 0.3) ** 2 + (p["y"] - 0.7) ** 2


def branin(p):
    a, b = 15 * p["x"] - 5, 15 * p["y"]
    valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10


def mixed_bowl(p):
    branch = (p["degree"] - 0.8) ** 2 if p["kind"] == "b" else 1
    return (math.log10(p["rate"]) + 3) ** 2 / 4 + (p["depth"] - 7) ** 2 / 20 + branch


def search(spec, space, function, trials, **problem):
    def objective(job):
        loss = function(job.params)
        return Result(loss, seconds=job.budget, error="failed" if loss is None else None)

    strategy = make_strategy(spec, Problem(space, trials=trials, **problem))
    ledger = Simulation(strategy, objective).run().ledger
    return strategy, [trial.params for trial in ledger.trials.values()]


def after_random_trials(spec, space, function, count):
    rng = np.random.default_rng(0)
    starts = tuple(space.sample(rng) for _ in range(count))
    strategy = make_strategy(spec, Problem(space, starts=starts))
    for _ in starts:
        job = strategy.ask()
        strategy.tell(job, Result(function(job.params)))
    return strategy


@pytest.mark.parametrize("name", OPTIMISERS)
def test_beats_three_times_the_random_trials_in_a_conditional_space(name):
    _, tried = search(name, MIXED, mixed_bowl, 40)
    draws = np.random.default_rng(0).random((15, 120, 4))
    random = np.median([min(mixed_bowl(MIXED.from_unit(u)) for u in run) for run in draws])
    assert min(map(mixed_bowl, tried)) < random


@pytest.mark.parametrize("name", ["tpe", *OPTIMISERS])
def test_avoids_the_half_of_the_space_that_fails(name):
    _, tried = search(name, SQUARE, lambda p: None if p["x"] > 0.5 else bowl(p), 30)
    assert sum(p["x"] > 0.5 for p in tried[10:]) <= 4


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_running_trial_pushes_the_next_one_away(name):
    def gap(seed):
        strategy = after_random_trials(name, SQUARE, branin, 12)
        points = []
        for _ in range(2):
            params = strategy.sampler.suggest(strategy.history, np.random.default_rng(seed))
            points.append(SQUARE.to_unit(strategy.job(params).params))
        return math.dist(*points)

    assert np.median([gap(seed) for seed in range(5)]) > 0.03


@pytest.mark.parametrize("name", STRATEGIES)
def test_guides_a_halving_scheduler(name):
    spec = {"name": "asha", "sampler": name}
    _, tried = search(spec, SQUARE, bowl, 40, resource=Resource(high=9), workers=2)
    # Of 20 uniform draws, 2 would be this close.
    assert sum(bowl(p) < 0.03 for p in tried[-20:]) >= 6


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_suggestion_depends_on_the_history_alone(name):
    strategy, _ = search(name, MIXED, mixed_bowl, 22)
    fresh = make_sampler(name, strategy.problem)
    first, second = (
        sampler.suggest(strategy.history, np.random.default_rng(1))
        for sampler in (strategy.sampler, fresh)
    )
    assert first == second
    assert not fresh.stateful


@pytest.mark.parametrize("name", ["gp", "rbf"])
def test_reaches_the_known_minimum_of_branin(name):
    _, tried = search(name, SQUARE, branin, 50)
    assert min(map(branin, tried)) == pytest.approx(0.397887, abs=0.01)


def test_a_diverged_trial_does_not_blind_the_gp():
    _, tried = search("gp", SQUARE, lambda p: 1e200 if p["x"] > 0.8 else bowl(p), 30)
    assert min(map(bowl, tried)) < 1e-3


def test_each_acquisition_leads_its_own_way_to_the_minimum():
    runs = [
        search({"name": "gp", "acquisition": name}, SQUARE, bowl, 18)[1]
        for name in ("ei", "pi", "lcb")
    ]
    assert all(min(map(bowl, tried)) < 1e-3 for tried in runs)
    assert all(one != other for one, other in combinations(runs, 2))


def test_the_ensemble_trusts_the_gp_on_a_smooth_function():
    findings = after_random_trials("ensemble", SQUARE, bowl, 40).findings()
    assert "- Gaussian process: 100%" in findings["Weights of the models"]


def test_pooling_keeps_dropped_trials_and_lets_higher_budgets_reorder_the_rest():
    strategy = make_strategy("gp", Problem(SQUARE, resource=Resource(high=9)))
    results = {1: {0: 10, 1: 20, 2: 30, 3: 40, 4: 50}, 3: {0: 9, 1: 7, 2: None, 5: 8}}
    for budget, losses in results.items():
        for trial, loss in losses.items():
            strategy.tell(strategy.job({"x": trial / 10, "y": 0.0}, budget), Result(loss))
    evidence = pooled_evidence(strategy.history, np.random.default_rng(0), precedents=0)
    assert evidence.losses.argsort().tolist() == [1, 5, 0, 3, 4, 2]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1] * 3, Descent(0, FIRST_RADIUS)),
        ([1] * 4, Descent(0, FIRST_RADIUS / 2)),
        ([1] * 8 + [0.9, 0.8], Descent(0, FIRST_RADIUS / 4)),
        ([1] * 8 + [0.9, 0.8, 0.7], Descent(0, FIRST_RADIUS / 2)),
        ([1, 1, 1, 0.9, 1, 1, 1], Descent(0, FIRST_RADIUS)),
        ([1] * 28, Descent(30, FIRST_RADIUS)),
    ],
)
def test_dycors_halves_doubles_and_restarts(losses, expected):
    assert trace_descent(np.array([1.0, 1.0, *losses]), design=2, patience=4) == expected


def test_harmonica_fixes_the_bits_of_a_planted_polynomial_and_no_others():
    space = parse_space({f"b{n}": [-1, 1] for n in range(30)})

    def planted(p):
        return 3 * p["b2"] * p["b11"] * p["b25"] - 2 * p["b7"] * p["b19"] + 1.5 * p["b4"]

    spec = {"name": "harmonica", "samples": 80, "stages": 1, "terms": 3}
    strategy, tried = search(spec, space, planted, 100)
    assert {planted(p) for p in tried[80:]} == {-6.5}
    constant = {name for name in space.free if len({p[name] for p in tried[80:]}) == 1}
    assert constant == {"b2", "b11", "b25", "b7", "b19", "b4"}
    assert "- `b4` is `-1`" in strategy.findings()["What Harmonica fixed"]


def test_harmonica_finds_in_a_later_stage_what_the_first_could_not_see():
    space = parse_space({f"b{n}": [-1, 1] for n in range(20)})
    spec = {"name": "harmonica", "samples": 40, "stages": 2, "terms": 1}
    _, tried = search(spec, space, lambda p: 100 * p["b0"] + p["b5"] * p["b6"], 90)
    assert {(p["b0"], p["b5"] * p["b6"]) for p in tried[40:80]} == {(-1, -1), (-1, 1)}
    assert {(p["b0"], p["b5"] * p["b6"]) for p in tried[80:]} == {(-1, -1)}


def precedents(space, function, count=300):
    rng = np.random.default_rng(5)
    return tuple(
        Precedent(p, function(p), "old") for p in (space.sample(rng) for _ in range(count))
    )


def test_the_tree_searches_a_planted_box_and_states_it():
    def planted(p):
        return float(not (p["kind"] == "c" and p["depth"] >= 7))

    spec = {"name": "precedent_tree", "boxes": 1}
    strategy, tried = search(spec, MIXED, planted, 4, precedents=precedents(MIXED, planted))
    assert not any(map(planted, tried))
    rule = strategy.findings()["Where the best results lie"]
    assert rule.startswith("1. `depth` is 7 to 10; `kind` is `c`: ")


def test_descent_takes_the_network_beyond_every_precedent():
    space = parse_space({f"x{n}": UNIT for n in range(10)})

    def slope(p):
        return sum(p.values())

    known = precedents(space, slope, 100)
    _, tried = search({"name": "precedent_neural", "steps": 40}, space, slope, 3, precedents=known)
    assert min(map(slope, tried)) < min(each.loss for each in known) - 1


@pytest.mark.parametrize("name", ["precedent_tree", "precedent_neural"])
def test_todays_results_overrule_misleading_precedents(name):
    known = precedents(SQUARE, lambda p: bowl({"x": p["y"], "y": p["x"]}))
    _, tried = search(name, SQUARE, bowl, 50, precedents=known)
    assert bowl(tried[0]) > 0.15
    assert min(map(bowl, tried)) < 0.02


def test_tpe_suggests_exactly_what_optuna_does_on_whole_numbers():
    ranges = {
        "a": optuna.distributions.IntDistribution(1, 3),
        "b": optuna.distributions.IntDistribution(1, 256, log=True),
        "c": optuna.distributions.IntDistribution(10, 50, step=5),
    }
    space = parse_space(ranges)
    strategy = after_random_trials("tpe", space, lambda p: p["a"] + p["b"] / 97 + p["c"] / 31, 30)
    evidence = strategy.history.evidence(np.random.default_rng(0))
    for seed in range(5):
        optuna_seed = int(np.random.default_rng(seed).integers(2**31))
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=optuna_seed))
        study.add_trials(
            optuna.trial.create_trial(params=params, distributions=ranges, value=loss)
            for params, loss in zip(evidence.params, evidence.losses, strict=True)
        )
        ours = Tpe(strategy.problem, Tpe.Options())
        assert (
            ours.suggest(strategy.history, np.random.default_rng(seed)) == study.ask(ranges).params
        )
