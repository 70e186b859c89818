"""The `auto` strategy on the simulator. The contract suite covers what all strategies share."""

import math
import zlib
from dataclasses import replace
from statistics import fmean, median

import numpy as np
import pytest

from prefect_hpo.hpo_strategies import contract
from prefect_hpo.hpo_strategies.automatic.auto import Auto
from prefect_hpo.hpo_strategies.automatic.costs import CostModel
from prefect_hpo.hpo_strategies.automatic.local_gp import LocalGp
from prefect_hpo.hpo_strategies.automatic.race import MARGIN, Race
from prefect_hpo.hpo_strategies.catalog import DEFAULT_STRATEGY, catalog, make_strategy
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.jobs import Job, Result
from prefect_hpo.study.problem import Guidance, Problem, Resource
from prefect_hpo.study.space import params_key
from prefect_hpo.study.space_spec import parse_space

UNIT = {"low": 0.0, "high": 1.0}
PLANE = parse_space({"x": UNIT, "y": UNIT})
FOLDS = 5


def search(problem, objective, timeout=None, journal=()):
    return Simulation(make_strategy("auto", problem), objective, Limits(timeout), journal).run()


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.6) ** 2


def racing(truth, seconds=lambda params: 1.0):
    """Folds of very unequal difficulty, left at the first bar that is missed."""

    def objective(job):
        rng = np.random.default_rng(zlib.crc32(params_key(job.params).encode()))
        losses = []
        for fold in range(FOLDS):
            losses.append(truth(job.params) + 0.1 * math.sin(fold) + rng.normal(0, 0.003))
            if job.bars and fmean(losses) > job.bars[fold]:
                break
        cost = len(losses) * seconds(job.params)
        return Result(fmean(losses), tuple(losses), cost, lost=len(losses) < FOLDS)

    return objective


def test_it_is_the_default_listed_first_and_takes_no_options():
    assert DEFAULT_STRATEGY == next(iter(catalog())) == "auto"
    with pytest.raises(InputError, match="eta"):
        make_strategy({"name": "auto", "eta": 2}, Problem(PLANE))


@pytest.mark.parametrize("check", contract.CHECKS)
def test_the_contract_holds_for_a_function_with_a_budget(check, monkeypatch):
    monkeypatch.setattr(Auto, "needs", "budgets")
    check("auto")


def test_it_finds_the_minimum_of_branin():
    def branin(job):
        a, b = 15 * job.params["x"] - 5, 15 * job.params["y"]
        valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
        return Result(valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10)

    ledgers = [search(Problem(PLANE, seed, 40), branin).ledger for seed in range(3)]
    assert median(each.outcome(each.leader).loss for each in ledgers) < 0.397887 + 0.02


def test_racing_saves_folds_and_only_a_whole_trial_wins():
    ledger = search(Problem(PLANE, trials=40, folds=FOLDS), racing(bowl)).ledger
    assert sum(trial.seconds for trial in ledger.trials.values()) < 0.7 * 40 * FOLDS
    assert all(len(trial.full_losses) == FOLDS for trial in ledger.ranked())
    assert bowl(ledger.ranked()[0].params) < 0.005


def test_starts_come_first_unraced_and_then_the_guesses():
    starts = ({"x": 0.3, "y": 0.6}, {"x": 1.0, "y": 0.0})
    guidance = Guidance(({"x": 0.3, "y": 0.6}, {"x": 0.9, "y": 0.1}))
    problem = Problem(PLANE, trials=4, folds=FOLDS, starts=starts, guidance=guidance)
    trials = list(search(problem, racing(bowl)).ledger.trials.values())
    assert [trial.params for trial in trials[:3]] == [*starts, guidance.guesses[1]]
    assert [trial.state for trial in trials[:3]] == ["complete", "complete", "pruned"]


def test_a_start_gets_the_whole_budget_of_a_function():
    problem = Problem(PLANE, trials=30, resource=Resource(high=9), starts=({"x": 1.0, "y": 0.0},))
    jobs = search(problem, lambda job: Result(bowl(job.params) + 1 / job.budget)).ledger.jobs
    assert jobs[0].budget == 9
    assert sum(job.budget for job in jobs.values()) < 30 * 9 * 0.7


def test_bars_follow_the_standard_error_of_a_finite_sample():
    race = Race(Problem(PLANE, trials=9, folds=4))
    assert race.bars() == ()
    race.take(Result(2.5, (1.0, 2.0, 3.0, 4.0)))
    # Gaps of 1 and 3 have a variance of 2, and put the loser 2 above the leader.
    assert race.take(Result(3.5, (2.0, 5.0), lost=True)).loss == 4.5
    errors = np.sqrt([2 * (1 - 1 / 4), 2 * (1 / 2 - 1 / 4), 2 * (1 / 3 - 1 / 4), 0])
    assert race.bars() == pytest.approx([1, 1.5, 2, 2.5] + MARGIN * errors)


def test_a_screen_gets_a_bar_once_its_error_is_known():
    race = Race(Problem(PLANE, trials=9, folds=2))
    race.take(Result(1.0, (1.0, 1.0), screens=(5.0,)))
    race.take(Result(2.0, (2.0,), screens=(6.5,), lost=True))
    assert race.bars()[0] is None
    race.take(Result(2.0, (2.0,), screens=(5.5,), lost=True))
    assert race.bars()[0] == pytest.approx(5.0 + MARGIN * 0.5)
    assert race.take(Result(8.0, screens=(8.0,), lost=True)).loss == 4.0


def test_nothing_is_raced_against_a_leader_that_breaks_a_constraint_or_for_a_front():
    result = Result(1.0, (1.0, 1.0), measures={"size": 2.0})
    for changes in ({"constraints": {"size": 1.0}}, {"objectives": ("size",)}):
        race = Race(Problem(PLANE, folds=2, **changes))
        race.take(result)
        assert race.bars() == ()


def test_seconds_steer_only_when_time_alone_ends_the_search():
    def tried(trials, slope):
        objective = racing(bowl, lambda params: math.exp(slope * (params["y"] - 0.5)))
        done = search(Problem(PLANE, 0, trials, folds=FOLDS), objective, None if trials else 80)
        return [done.ledger.trials[number].params for number in range(10)]

    assert tried(10, 2) == tried(10, -2)
    assert tried(None, 2) != tried(None, -2)


def test_measured_seconds_correct_the_known_power_of_the_cost():
    space = parse_space({"size": {"low": 1.0, "high": 100.0, "log": True}})
    for trials, power in ((99, 1), (None, 2)):
        problem = Problem(space, trials=trials, guidance=Guidance(cost_powers={"size": 1.0}))
        costs = CostModel(problem, Encoding(space))
        for size in np.geomspace(1, 100, 99):
            costs.observe(Job(0, 0, {"size": size}), Result(0.0, seconds=size**2))
        smallest, largest = costs.log_costs(np.array([[0.0], [1.0]]))
        assert largest - smallest == pytest.approx(power * math.log(100), rel=0.03)


def test_of_two_equally_good_regions_it_prefers_the_cheaper():
    space = parse_space({"x": UNIT, "y": {"low": 1.0, "high": 1e6, "log": True}})

    def typical_y(power):
        problem = Problem(space, trials=16, guidance=Guidance(cost_powers={"y": power}))
        ledger = search(problem, lambda job: Result((job.params["x"] - 0.3) ** 2)).ledger
        return median(ledger.trials[number].params["y"] for number in range(6, 16))

    assert typical_y(1.0) < 1e3 < typical_y(-1.0)


def test_the_better_family_gets_most_trials_and_the_other_still_some():
    spec = {f"{n}.{p}": {**UNIT, "when": {"model": n}} for n in "ab" for p in "xy"}
    space = parse_space({"model": ["a", "b"], **spec})

    def truth(params):
        own = {name[2:]: value for name, value in params.items()}
        return bowl(own) + (params["model"] == "a")

    problem = Problem(space, trials=50, folds=FOLDS, guidance=Guidance(family="model"))
    ledger = search(problem, racing(truth)).ledger
    assert 3 <= sum(trial.params["model"] == "a" for trial in ledger.trials.values()) < 25
    assert truth(ledger.ranked()[0].params) < 0.02


def test_a_replay_suggests_nothing_again_and_continues_alike(monkeypatch):
    guidance = Guidance(({"x": 0.5, "y": 0.5},), cost_powers={"x": 1.0})
    problem = Problem(PLANE, folds=FOLDS, guidance=guidance)
    whole = search(problem, racing(bowl), 80)
    suggest, calls = LocalGp.suggest, []
    monkeypatch.setattr(LocalGp, "suggest", lambda *given: calls.append(1) or suggest(*given))
    resumed = search(replace(problem), racing(bowl), 80, whole.events[: 3 * 20])
    assert resumed.ledger.jobs == whole.ledger.jobs
    assert len(calls) == len(whole.ledger.jobs) - 20
