from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.contract import MIXED
from prefect_hpo.hpo_strategies.evolution.pbt import perturb
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

RATE = parse_space({"rate": {"low": 0.01, "high": 1.0, "log": True}})
EPOCHS = 50
CURVATURES = np.array([1.0, 0.1])
UNTRAINED = np.array([100.0, 100.0])


def descend(error, rate, epochs):
    """SGD's exact expected squared error on a noisy quadratic, where a falling rate is best."""
    for _ in range(epochs * 2):
        error = (1 - rate * CURVATURES) ** 2 * error + rate**2 * np.array([1.0, 0.01])
    return error


def sgd():
    states = {None: (0, UNTRAINED)}

    def objective(job):
        done, error = states[job.parent]
        error = descend(error, job.params["rate"], job.budget - done)
        states[job.number] = job.budget, error
        return Result(float(CURVATURES @ error), seconds=job.budget)

    return objective


def noise(job):
    rng = np.random.default_rng(job.number)
    return Result(rng.random(), seconds=job.budget, measures={"size": rng.random()})


def searched(objective, space=RATE, trials=60, seed=0, options=None, limits=None, **more):
    problem = Problem(space, seed, trials, **{"resource": Resource(high=EPOCHS), **more})
    strategy = make_strategy({"name": "pbt", **(options or {})}, problem)
    return strategy, Simulation(strategy, objective, limits).run().ledger


def copies(ledger):
    """Each job that continues another trial's, with that job."""
    pairs = ((j, ledger.jobs[j.parent]) for j in ledger.jobs.values() if j.parent is not None)
    return [(job, donor) for job, donor in pairs if job.trial != donor.trial]


@pytest.mark.parametrize("seed", range(3))
def test_beats_every_fixed_rate_with_a_schedule_that_replays(seed):
    fixed = min(CURVATURES @ descend(UNTRAINED, r, EPOCHS) for r in np.geomspace(0.01, 1, 100))
    strategy, ledger = searched(sgd(), seed=seed, workers=3)
    winner = ledger.ranked()[0]
    assert ledger.result_of(winner).loss < 0.5 * fixed

    error, done, stages = UNTRAINED, 0, []
    for params, until in ledger.schedule(winner):
        stages.append(f"| {done + 1} | {until} | {params['rate']:.5g} |")
        error, done = descend(error, params["rate"], until - done), until
    assert CURVATURES @ error == pytest.approx(ledger.result_of(winner).loss)
    lines = strategy.findings()["Schedule of the best member"].splitlines()[2:]
    assert all(line.endswith(stage) for line, stage in zip(lines, stages, strict=True))


def test_the_worst_fifth_copy_the_best_fifth_and_scale_its_values():
    options = {"population": 10, "steps": 5, "resample": 0}
    _, ledger = searched(noise, trials=18, options=options)
    assert len(copies(ledger)) == 8
    for copy, donor in copies(ledger):
        peers = [job for job in ledger.jobs.values() if job.budget == donor.budget]
        peers.sort(key=lambda job: ledger.results[job.number].loss)
        assert donor in peers[:2]
        going_on = {job.trial for job in ledger.jobs.values() if job.budget == copy.budget}
        assert [job.trial in going_on for job in peers] == [True] * 8 + [False] * 2
        scaled = np.clip(donor.params["rate"] * np.array([0.8, 1.2]), 0.01, 1)
        assert copy.params["rate"] in scaled


def test_members_within_a_constraint_are_the_donors():
    _, ledger = searched(noise, constraints={"size": 0.7})
    assert max(ledger.results[d.number].measures["size"] for _, d in copies(ledger)) <= 0.7


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 30), st.integers(1, 5))
def test_a_whole_population_reaches_full_budget_within_the_trials(trials, one, other, workers):
    resource = Resource(low=min(one, other), high=max(one, other))
    _, ledger = searched(noise, trials=trials, workers=workers, resource=resource)
    members = Counter(job.budget for job in ledger.jobs.values())
    assert set(members.values()) == {ledger.counts["complete"]}
    assert min(members) >= resource.low
    assert 0.6 * trials <= len(ledger.trials) <= trials


def test_structural_parameters_and_their_conditions_are_inherited_unchanged():
    _, ledger = searched(noise, MIXED, structural=frozenset({"depth", "degree"}))
    changed = {
        name
        for copy, donor in copies(ledger)
        for name in MIXED.free
        if copy.params.get(name) != donor.params.get(name)
    }
    assert changed == {"rate", "share"}


def test_a_small_grid_still_gets_a_schedule():
    _, ledger = searched(sgd(), parse_space({"rate": [0.03, 0.1, 0.3, 0.9]}), trials=30)
    assert len(ledger.schedule(ledger.ranked()[0])) > 1


def test_failed_members_are_replaced_by_copies():
    def objective(job):
        return Result(error="planted failure") if job.number < 4 else noise(job)

    _, ledger = searched(objective, trials=30)
    assert set(Counter(job.budget for job in ledger.jobs.values()).values()) == {12}


def test_further_populations_use_the_rest_of_a_timeout():
    _, ledger = searched(noise, trials=None, limits=Limits(timeout=25 * EPOCHS))
    assert ledger.counts["complete"] == 20


@given(st.integers(0, 2**32), st.floats(0, 1))
def test_a_perturbed_configuration_lies_in_the_space(seed, resample):
    rng = np.random.default_rng(seed)
    assert MIXED.contains(perturb(MIXED, MIXED.sample(rng), set(), (0.8, 1.2), resample, rng))


@pytest.mark.parametrize(("factor", "expected"), [(0.8, 1), (1.2, 3)])
def test_a_small_whole_number_moves_by_one(factor, expected):
    space, rng = parse_space({"depth": {"low": 1, "high": 4}}), np.random.default_rng(0)
    assert perturb(space, {"depth": 2}, set(), (factor,), 0, rng) == {"depth": expected}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"structural": frozenset({"rate"})}, "fixed once training starts"),
        ({"options": {"population": 50, "steps": 3}}, "needs 70 trials"),
        ({"options": {"steps": 51}}, "Use 50 or fewer"),
        ({"options": {"population": 3}, "space": parse_space({"a": [1, 2]})}, "has 2 config"),
    ],
)
def test_refuses_what_it_cannot_do(arguments, message):
    with pytest.raises(InputError, match=message):
        searched(noise, **arguments)
