"""The `auto` strategy on the simulator. The contract suite covers what all strategies share."""

import math
import zlib
from dataclasses import replace
from statistics import fmean, median

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Guidance, Prior, Problem, Resource
from prefect_hpo.core.space import params_key
from prefect_hpo.hpo_strategies import contract
from prefect_hpo.hpo_strategies.automatic.auto import GAP_LEFT, LEAST_LOSERS, MARGIN, Auto, Race
from prefect_hpo.hpo_strategies.automatic.local_gp import LocalGp
from prefect_hpo.hpo_strategies.automatic.transfer import CostModel, Transfer
from prefect_hpo.hpo_strategies.catalog import DEFAULT_STRATEGY, catalog, make_strategy
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.model_based.pooling import on_one_scale
from prefect_hpo.hpo_strategies.sampler import Evidence
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

UNIT = {"low": 0.0, "high": 1.0}
PLANE = parse_space({"x": UNIT, "y": UNIT})
FOLDS = 5


def search(problem, objective, timeout=None, journal=()):
    return Simulation(make_strategy("auto", problem), objective, Limits(timeout), journal).run()


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.6) ** 2


def distance(params, optimum):
    return sum((params[n] - at) ** 2 for n, at in zip("xy", optimum, strict=True) if at is not None)


def prior_of(optima, log_cost=lambda params: 0.0):
    """Other tables, each a bowl around its own optimum."""
    grid = [{"x": x, "y": y} for x in np.linspace(0, 1, 6) for y in np.linspace(0, 1, 6)]
    losses = [[distance(each, optimum) for each in grid] for optimum in optima]
    return Prior(grid, losses, [log_cost(each) for each in grid])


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
    assert median(each.result_of(each.leader).loss for each in ledgers) < 0.397887 + 0.02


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
    assert sum({job.trial: job.budget for job in jobs.values()}.values()) < 30 * 9 * 0.7


def test_bars_follow_the_standard_error_of_a_finite_sample():
    race = Race(Problem(PLANE, trials=9, folds=4))
    assert race.bars() == ()
    race.observe(Result(2.5, (1.0, 2.0, 3.0, 4.0)))
    # Gaps of 1 and 3 have a variance of 2, and put the loser 2 above the leader.
    assert race.observe(Result(3.5, (2.0, 5.0), lost=True)).loss == 4.5
    errors = np.sqrt([2 * (1 - 1 / 4), 2 * (1 / 2 - 1 / 4), 2 * (1 / 3 - 1 / 4), 0])
    assert race.bars() == pytest.approx([1, 1.5, 2, 2.5] + MARGIN * errors)


@pytest.mark.parametrize(
    ("reached", "best", "told"), [(40, 40, 1 + 2 * GAP_LEFT), (40, 20, 3.0), (99, 99, 3.0)]
)
def test_a_fit_stopped_while_improving_is_not_judged_by_where_it_stopped(reached, best, told):
    space = parse_space({"x": UNIT, "n": {"low": 1, "high": 99}})
    strategy = make_strategy("auto", Problem(space, folds=2, guidance=Guidance(pinned={"n": 99})))
    strategy.tell(strategy.ask(), Result(1.0, (1.0, 1.0)))
    lost = Result(3.0, (3.0,), curve=((20, 3.0), (reached, 3.0)), lost=True, chosen={"n": best})
    strategy.tell(strategy.ask(), lost)
    assert strategy.history.evidence(np.random.default_rng(0)).losses.tolist() == [1.0, told]


def test_a_leader_that_was_lucky_on_the_first_fold_is_still_overtaken():
    def objective(job):
        is_start = job.params == start
        losses = (0.02, 0.02, 0.02) if is_start else (0.025, 0.01, 0.01)
        if job.bars and losses[0] > job.bars[0]:
            return Result(losses[0], losses[:1], lost=True)
        return Result(fmean(losses), losses)

    start = {"x": 0.5, "y": 0.5}
    ledger = search(Problem(PLANE, trials=8, folds=3, starts=(start,)), objective).ledger
    assert ledger.ranked()[0].number == 1 + LEAST_LOSERS


def test_a_screen_gets_a_bar_once_its_error_is_known():
    race = Race(Problem(PLANE, trials=9, folds=2))
    race.observe(Result(1.0, (1.0, 1.0), screens=(5.0,)))
    race.observe(Result(2.0, (2.0,), screens=(6.5,), lost=True))
    assert race.bars()[0] is None
    race.observe(Result(2.0, (2.0,), screens=(5.5,), lost=True))
    assert race.bars()[0] == pytest.approx(5.0 + MARGIN * 0.5)
    assert race.observe(Result(8.0, screens=(8.0,), lost=True)).loss == 4.0


def test_nothing_is_raced_against_a_leader_that_breaks_a_constraint_or_for_a_front():
    result = Result(1.0, (1.0, 1.0), measures={"size": 2.0})
    for changes in ({"constraints": {"size": 1.0}}, {"objectives": ("size",)}):
        race = Race(Problem(PLANE, folds=2, **changes))
        race.observe(result)
        assert race.bars() == ()


def test_seconds_steer_only_when_time_alone_ends_the_search():
    def tried(trials, slope):
        objective = racing(bowl, lambda params: math.exp(slope * (params["y"] - 0.5)))
        done = search(Problem(PLANE, 0, trials, folds=FOLDS), objective, None if trials else 80)
        return [done.ledger.trials[number].params for number in range(10)]

    assert tried(10, 2) == tried(10, -2)
    assert tried(None, 2) != tried(None, -2)


def test_measured_seconds_correct_the_cost_that_other_tables_showed():
    encoding = Encoding(PLANE)
    known = Transfer(prior_of([(0.2, 0.2), (0.8, 0.8)], lambda p: 2 * p["x"]), encoding)
    for trials, slope in ((99, 2), (None, 5)):
        costs = CostModel(Problem(PLANE, trials=trials), encoding, known)
        for x in np.linspace(0, 1, 199):
            costs.observe(Job(0, 0, {"x": x, "y": 0.5}), Result(0.0, seconds=math.exp(5 * x)))
        smallest, largest = costs.log_costs(np.array([[0.1, 0.5], [0.9, 0.5]]))
        assert largest - smallest == pytest.approx(0.8 * slope, rel=0.05)


def test_of_two_equally_good_regions_it_prefers_the_cheaper():
    def typical_y(slope):
        known = prior_of([(0.3, None), (0.4, None)], lambda params: slope * params["y"])
        problem = Problem(PLANE, trials=10, guidance=Guidance(priors=(known,)))
        ledger = search(problem, lambda job: Result((job.params["x"] - 0.3) ** 2)).ledger
        return median(trial.params["y"] for trial in ledger.trials.values())

    assert typical_y(5.0) < 0.5 < typical_y(-5.0)


def best_after(trials, optimum, known=(), scale=1.0, seed=0):
    def objective(job):
        return Result(scale * (7 + distance(job.params, optimum)))

    problem = Problem(PLANE, seed, trials, guidance=Guidance(priors=known))
    return search(problem, objective).ledger.ranked()[0].params


@pytest.mark.parametrize("optimum", [(0.15, 0.8), (0.85, 0.2)])
def test_a_prior_finds_either_kind_of_table_in_a_few_trials(optimum):
    known = (prior_of([(0.1, 0.85), (0.2, 0.75), (0.8, 0.15), (0.9, 0.25)]),)

    def typical(given):
        return fmean(distance(best_after(3, optimum, given, seed=n), optimum) for n in range(8))

    assert typical(known) < 0.5 * typical(())


def test_a_misleading_prior_is_overruled():
    known = (prior_of([(0.1, 0.9), (0.15, 0.85), (0.05, 0.8)]),)
    assert distance(best_after(25, (0.85, 0.2), known), (0.85, 0.2)) < 0.02


def test_the_unit_of_the_metric_changes_no_suggestion():
    known = (prior_of([(0.1, 0.85), (0.8, 0.15)]),)
    assert best_after(8, (0.6, 0.3), known, 2.0**-20) == best_after(8, (0.6, 0.3), known, 2.0**20)


def test_workers_that_start_together_try_different_regions():
    guidance = Guidance(priors=(prior_of([(0.1, 0.85), (0.8, 0.15)]),))
    strategy = make_strategy("auto", Problem(PLANE, workers=30, guidance=guidance))
    points = [PLANE.to_unit(strategy.ask().params) for _ in range(30)]
    assert pdist(points[:6]).min() > 0.1
    assert pdist(points).min() > 0


def test_lower_budgets_join_the_highest_behind_its_best():
    def level(losses):
        values = np.array([*losses.values()])
        given = Evidence([{"x": x} for x in losses], np.c_[[*losses]], np.nan_to_num(values))
        return given, np.isnan(values)

    low = level({0.1: 5.0, 0.2: 6.0, 0.3: 9.0})
    merged = on_one_scale([low, level({0.1: 2.0, 0.9: 2.5})])
    assert dict(zip(merged.points[:, 0], merged.losses, strict=True)) == {
        0.1: 2.0,
        0.9: 2.5,
        0.2: 3.0,
        0.3: 6.0,
    }
    assert on_one_scale([low, level({0.3: 2.0})]).losses.tolist() == [2.0, 3.0, 2.0]
    assert on_one_scale([low, level({0.1: np.nan})]).losses.tolist() == [6.0, 9.0, 9.75]


def test_beside_starting_points_a_few_new_trials_can_still_win():
    starts = tuple({"x": 1.0, "y": y} for y in (0.0, 0.1, 0.2))
    problem = Problem(PLANE, trials=6, resource=Resource(high=81), starts=starts)
    ledger = search(problem, lambda job: Result(bowl(job.params) + 1 / job.budget)).ledger
    assert ledger.ranked()[0].params not in starts


def test_a_function_has_a_finished_result_early_and_tries_every_lower_budget():
    problem = Problem(PLANE, trials=40, resource=Resource(high=27))
    jobs = search(problem, lambda job: Result(bowl(job.params) + 1 / job.budget)).ledger.jobs
    assert jobs[0].params == {"x": 0.5, "y": 0.5}
    assert [jobs[number].budget for number in range(7)] == [1, 1, 1, 1, 3, 9, 27]
    assert {job.budget for job in jobs.values() if job.parent is None} == {1, 3, 9}


@pytest.mark.parametrize(
    ("awaits_first", "seconds", "winner"), [(False, 19, 1), (True, 19, 0), (True, 21, 1)]
)
def test_a_timeout_can_wait_for_the_defaults_that_a_quicker_trial_outran(
    awaits_first, seconds, winner
):
    def objective(job):
        return Result(job.trial, seconds=[seconds, 8.0, 9.0][job.trial])

    strategy = make_strategy("auto", Problem(PLANE, workers=2))
    ledger = Simulation(strategy, objective, Limits(10, awaits_first=awaits_first)).run().ledger
    assert ledger.ranked()[0].number == winner
    assert ledger.trials[2].state == "pruned"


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
    guidance = Guidance(({"x": 0.5, "y": 0.5},), priors=(prior_of([(0.1, 0.8), (0.7, 0.3)]),))
    problem = Problem(PLANE, folds=FOLDS, guidance=guidance)
    whole = search(problem, racing(bowl), 80)
    suggest, calls = LocalGp.suggest, []
    monkeypatch.setattr(LocalGp, "suggest", lambda *given: calls.append(1) or suggest(*given))
    resumed = search(replace(problem), racing(bowl), 80, whole.events[: 3 * 20])
    assert resumed.ledger.jobs == whole.ledger.jobs
    assert len(calls) == len(whole.ledger.jobs) - 20
