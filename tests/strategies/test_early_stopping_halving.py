from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.hpo_strategies.catalog import catalog, make_strategy
from prefect_hpo.hpo_strategies.early_stopping.bohb import Density
from prefect_hpo.hpo_strategies.early_stopping.dehb import Member
from prefect_hpo.hpo_strategies.early_stopping.halving import rung_budgets
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

CUBE = parse_space({name: {"low": 0.0, "high": 1.0} for name in "xyz"})
ASHA = {"name": "asha", "sampler": "random"}
SCHEDULERS = ["successive_halving", "hyperband", "asha", "dehb"]
QUICK = ["successive_halving", "hyperband", ASHA, "bohb", "dehb"]
SAMPLERS = [name for name, entry in catalog().items() if issubclass(entry.load(), Sampler)]


def distance(params):
    return sum((value - 0.3) ** 2 for value in params.values())


def bowl(job):
    return Result(distance(job.params) + 1 / job.budget, seconds=float(job.budget))


def search(spec, high=27, objective=bowl, timeout=None, space=CUBE, **fields):
    problem = Problem(space, **{"resource": Resource(high=high), **fields})
    return Simulation(make_strategy(spec, problem), objective, Limits(timeout)).run()


def rungs(done):
    budgets = (job.budget for job in done.ledger.jobs.values())
    return [(budget, len(list(jobs))) for budget, jobs in groupby(budgets)]


@pytest.mark.parametrize(
    ("low", "high", "budgets"),
    [
        (1, 243, [1, 3, 9, 27, 81, 243]),
        (1, 300, [1, 4, 11, 33, 100, 300]),
        (200, 40000, [494, 1481, 4444, 13333, 40000]),
        (1, 5, [2, 5]),
        (7, 7, [7]),
    ],
)
def test_rungs_grow_by_eta_up_to_the_full_budget(low, high, budgets):
    assert rung_budgets(Resource(low=low, high=high), 3) == budgets


@pytest.mark.parametrize("name", ["hyperband", "bohb", "dehb"])
def test_brackets_follow_the_formula_of_the_paper(name):
    assert rungs(search(name, 81, trials=143)) == [
        *[(1, 81), (3, 27), (9, 9), (27, 3), (81, 1)],
        *[(3, 34), (9, 11), (27, 3), (81, 1)],
        *[(9, 15), (27, 5), (81, 1)],
        *[(27, 8), (81, 2 + 5)],
    ]


def test_halving_continues_the_best_of_each_rung_from_their_checkpoints():
    done = search({"name": "successive_halving", "eta": 4}, 16, trials=16)
    assert rungs(done) == [(1, 16), (4, 4), (16, 1)]
    trials = sorted(done.ledger.trials.values(), key=lambda trial: distance(trial.params))
    assert [len(trial.steps) for trial in trials] == [3, 2, 2, 2] + [1] * 12
    assert done.now == 16 * 1 + 4 * 3 + 1 * 12
    assert len(done.freed) == 20


def test_a_small_budget_drops_the_lowest_rungs():
    assert rungs(search("successive_halving", 81, trials=12)) == [(9, 12), (27, 4), (81, 1)]
    assert rungs(search("hyperband", 81, trials=5)) == [(27, 3), (81, 1 + 2)]


@pytest.mark.parametrize("spec", QUICK, ids=str)
@given(
    trials=st.integers(1, 70),
    workers=st.integers(1, 6),
    resource=st.sampled_from(
        [Resource(high=300), Resource("rows", 200, 40000), Resource("folds", 1, 5), Resource()]
    ),
)
def test_any_trial_budget_is_spent_and_reaches_full_budget(spec, trials, workers, resource):
    done = search(spec, trials=trials, workers=workers, resource=resource)
    assert len(done.ledger.trials) == trials
    assert done.ledger.ranked()
    assert done.search.strategy.jobs_made == len(done.ledger.jobs), "the loop had to step in"
    assert all(resource.low <= job.budget <= resource.high for job in done.ledger.jobs.values())


@pytest.mark.parametrize("spec", QUICK, ids=str)
def test_under_a_timeout_alone_a_model_comes_first_and_cycles_go_on(spec):
    done = search(spec, timeout=1500)
    assert done.ledger.jobs[0].budget == 27
    assert done.ledger.end_reason == "timeout"
    assert len(done.ledger.trials) > 100


def test_asha_promotes_by_the_rule_of_the_paper():
    strategy = make_strategy(ASHA, Problem(CUBE, trials=300, resource=Resource(high=27)))
    rng, losses, promoted = np.random.default_rng(0), {1: {}, 3: {}, 9: {}, 27: {}}, set()
    running = []
    while True:
        due = [
            (trial, budget * 3)
            for budget in (9, 3, 1)
            for trial in sorted(losses[budget], key=losses[budget].get)[: len(losses[budget]) // 3]
            if (trial, budget * 3) not in promoted
        ]
        expected = due[0] if due else (strategy.trials_started, 1)
        if (job := strategy.ask()) is None:
            break
        assert (job.trial, job.budget) == expected
        promoted.add(expected)
        running.append(job)
        # Results come back several at a time, so that two rungs can have a promotion due.
        if len(running) == 6:
            for each in running:
                losses[each.budget][each.trial] = rng.random()
                strategy.tell(each, Result(losses[each.budget][each.trial]))
            running.clear()
    assert not due
    assert len(losses[27]) >= 8


def test_asha_keeps_few_checkpoints_however_long_it_runs():
    done = search(ASHA, timeout=9000)
    made = sum(not job.last for job in done.ledger.jobs.values())
    assert made > 3000
    assert made - len(done.freed) < 300


def test_asha_promotes_along_the_pareto_front():
    def two_aims(job):
        x, y, _ = job.params.values()
        return Result(x, seconds=1.0, measures={"size": 1 - x + y})

    front = search(ASHA, 9, two_aims, trials=200, objectives=("size",)).ledger.pareto_front()
    assert max(trial.params["x"] for trial in front) > 0.7
    assert np.median([trial.params["y"] for trial in front]) < 0.15


def late_distances(spec, seed):
    trials = list(search(spec, trials=200, seed=seed).ledger.trials.values())
    return [distance(trial.params) for trial in trials[-80:]]


@pytest.mark.parametrize("name", ["bohb", "dehb"])
def test_new_trials_gather_near_the_optimum(name):
    learned, blind = (
        np.median([late_distances(spec, seed) for seed in range(3)]) for spec in (name, "hyperband")
    )
    assert learned < blind / 3


def test_bohb_trusts_the_largest_budget_with_enough_results():
    def misleading_at_first(job):
        return Result(abs(job.params["x"] - (0.8 if job.budget == 9 else 0.2)), seconds=1.0)

    spec = {"name": "bohb", "random_share": 0.5}
    trials = list(search(spec, 9, misleading_at_first, trials=250).ledger.trials.values())
    late = np.array([trial.params["x"] for trial in trials[-100:]])
    assert (abs(late - 0.8) < 0.1).sum() > 2 * (abs(late - 0.2) < 0.1).sum()


def test_bohb_prefers_good_trials_that_no_bad_ones_surround():
    problem = Problem(parse_space({"x": {"low": 0.0, "high": 1.0}}))
    bohb = make_strategy({"name": "bohb", "random_share": 0}, problem)
    crowded, lonely, bad = (
        np.linspace(0.1, 0.2, 10),
        np.linspace(0.8, 0.9, 5),
        np.linspace(0, 0.5, 85),
    )
    for points, loss in ((crowded, 0.0), (lonely, 0.0), (bad, 1.0)):
        for x in points:
            bohb.history.finished(bohb.job({"x": x}), Result(loss))
    assert all(bohb.ask().params["x"] > 0.6 for _ in range(10))


def test_bohb_draws_its_share_at_random():
    far = np.mean([np.array(late_distances("bohb", seed)) > 0.06 for seed in range(3)])
    assert 0.25 < far < 0.45


def test_the_density_of_numbers_is_scipys():
    from scipy.stats import gaussian_kde

    points, at = np.random.default_rng(0).random((2, 30, 1))
    ours = Density(parse_space({"x": {"low": 0.0, "high": 1.0}}), points).log_density(at)
    theirs = gaussian_kde(points.T, 1.06 * 30**-0.2 * np.sqrt(29 / 30)).logpdf(at.T)
    assert ours - ours[0] == pytest.approx(theirs - theirs[0])


def test_the_density_of_choices_ignores_their_order():
    density = Density(parse_space({"kind": list("abcd")}), np.full((9, 1), 0.1))
    own, *others = density.log_density(np.array([[0.2], [0.3], [0.6], [0.9]]))
    assert own > others[0] == others[1] == others[2]


def test_dehb_breeds_from_the_best_of_the_rung_below():
    spec = {"name": "dehb", "crossover": 1}
    strategy = make_strategy(spec, Problem(CUBE, trials=1000, resource=Resource(high=27)))
    first_cycle, lowest_rung = 49, 27
    while strategy.trials_started < first_cycle + lowest_rung:
        strategy.tell(job := strategy.ask(), bowl(job))
    planted = np.random.default_rng(0).uniform(0.89, 0.91, (9, 3))
    strategy.populations[1].members[-9:] = [Member(point, Result(-1.0)) for point in planted]
    children = [strategy.ask() for _ in range(9)]
    assert {(job.budget, job.parent) for job in children} == {(3, None)}
    assert np.allclose([CUBE.to_unit(job.params) for job in children], 0.9, atol=0.02)


def test_dehb_replaces_a_member_only_by_a_better_one():
    strategy = make_strategy("dehb", Problem(CUBE, trials=300, resource=Resource(high=9)))
    totals = []
    while job := strategy.ask():
        strategy.tell(job, bowl(job))
        if len(members := strategy.populations[1].members) == 9:
            totals.append(sum(member.result.loss for member in members))
    assert all(later <= earlier + 1e-12 for earlier, later in pairwise(totals))
    assert totals[-1] < totals[0] - 1


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("name", SCHEDULERS)
def test_any_sampler_combines_with_any_scheduler_and_resumes(name, sampler):
    spec = {"name": name, "sampler": sampler}
    starts = tuple({"x": x, "y": 0.5, "z": 0.5} for x in (0.1, 0.5, 0.9, 0.7))
    whole = search(spec, 9, trials=17, starts=starts)
    assert whole.ledger.ranked()
    strategy = make_strategy(spec, whole.search.problem)
    resumed = Simulation(strategy, bowl, journal=whole.events[:-4]).run()
    assert resumed.ledger.jobs == whole.ledger.jobs


def test_bohb_refuses_another_sampler():
    with pytest.raises(InputError, match="sampler"):
        make_strategy({"name": "bohb", "sampler": "tpe"}, Problem(CUBE))
