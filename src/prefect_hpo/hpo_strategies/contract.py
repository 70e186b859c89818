"""The checks that every strategy passes. Run them on your own with pytest:

@pytest.mark.parametrize("check", CHECKS)
def test_contract(check):
    check("my_strategy")
"""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from prefect_hpo.core.jobs import Asked, Job, Result, Told
from prefect_hpo.core.problem import Precedent, Problem, Resource
from prefect_hpo.core.space import Space, params_key
from prefect_hpo.hpo_strategies.catalog import make_strategy, needs_of
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Objective, Simulation
from prefect_hpo.study.space_spec import parse_space

Spec = str | Mapping[str, Any]
FOLDS = 3
FULL_BUDGET = 9
MIXED = parse_space(
    {
        "rate": {"low": 1e-4, "high": 1.0, "log": True},
        "depth": {"low": 1, "high": 4},
        "share": {"low": 0.0, "high": 1.0, "step": 0.5},
        "kind": ["a", "b", None],
        "degree": {"low": 2, "high": 3, "when": {"kind": "b"}},
        "fixed": 7,
    }
)
TINY = parse_space({"kind": ["a", "b"], "degree": {"low": 1, "high": 3, "when": {"kind": "b"}}})


def _problem(spec: Spec, space: Space = MIXED, **changes: Any) -> Problem:
    high = FULL_BUDGET if needs_of(spec).partial_budgets else 1
    rng = np.random.default_rng(0)
    starts = tuple(space.sample(rng) for _ in range(3))
    problem = Problem(space, 0, 24, 1, Resource(high=high), FOLDS, starts)
    return replace(problem, **changes)


def _objective(space: Space, fails: Callable[[Job], bool] = lambda job: False) -> Objective:
    def objective(job: Job) -> Result:
        rng = np.random.default_rng(zlib.crc32(params_key(job.params).encode()))
        seconds = job.budget * rng.uniform(0.1, 3)
        if fails(job):
            return Result(seconds=seconds, error="planted failure")
        point = space.to_unit(job.params)
        base = float(((point - 0.3) ** 2).sum()) + 1 / job.budget
        losses = tuple(base + 0.01 * np.sin(seconds + f) for f in job.folds or range(FOLDS))
        size = 1 - float(point.sum()) / max(len(point), 1)
        gradient = {}
        if rate := job.params.get("rate"):
            unit = point[space.free.index("rate")]
            gradient["rate"] = float(2 * (unit - 0.3) / (float(rate) * np.log(1e4)))
        return Result(fmean(losses), losses, seconds, measures={"size": size}, gradient=gradient)

    return objective


def _run(spec: Spec, problem: Problem, objective: Objective | None = None) -> Simulation:
    done = Simulation(make_strategy(spec, problem), objective or _objective(problem.space)).run()
    _check_jobs(done, problem)
    return done


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _check_jobs(done: Simulation, problem: Problem) -> None:
    ledger, work = done.ledger, set()
    _require(len(ledger.trials) <= (problem.trials or 10**9), "It exceeds the trial budget.")
    _require(list(ledger.jobs) == list(range(len(ledger.jobs))), "Jobs are not numbered in order.")
    closed: set[int] = set()
    for event in done.events:
        if isinstance(event, Told):
            job = ledger.jobs[event.number]
            ended = job.last or ledger.results[job.number].error is not None
            closed.update(event.dropped, [job.trial] if ended else [])
        if not isinstance(event, Asked):
            continue
        job = event.job
        _require(problem.space.contains(job.params), f"{job} is outside the space.")
        _require(job.params == ledger.trials[job.trial].params, f"{job} changes its trial.")
        _require(job.trial not in closed, f"{job} belongs to a trial that has ended.")
        _require(1 <= job.budget <= problem.resource.high, f"{job} has an impossible budget.")
        if job.parent is not None:
            parent = ledger.jobs[job.parent]
            _require(not parent.last, f"{job} continues a job that kept no checkpoint.")
            _require(ledger.results[job.parent].loss is not None, f"{job} continues a failure.")
            _require(parent.budget < job.budget, f"{job} adds no budget to its parent's.")
        for fold in () if event.closing else job.folds or range(FOLDS):
            piece = (params_key(job.params), job.budget, job.parent, fold)
            _require(piece not in work, f"{job} repeats earlier work.")
            work.add(piece)


def gives_valid_jobs_and_a_winner(spec: Spec) -> None:
    for trials in (1, 2, 24):
        problem = _problem(spec, trials=trials)
        ledger = _run(spec, problem).ledger
        _require(ledger.ranked(), f"No trial of {trials} reached full budget.")
        _require(ledger.trials[0].params == problem.starts[0], "Starting points are not first.")


def repeats_with_its_seed(spec: Spec) -> None:
    first, again = (_run(spec, _problem(spec)) for _ in range(2))
    _require(first.events == again.events, "The same seed gives different searches.")
    other = _run(spec, _problem(spec, seed=1))
    if len(first.ledger.trials) > len(first.search.problem.starts):
        _require(first.events != other.events, "The seed has no effect.")


def takes_results_out_of_order(spec: Spec) -> None:
    def first_is_slow(job: Job) -> Result:
        result = _objective(MIXED)(job)
        return replace(result, seconds=40.0) if job.number == 0 else result

    done = _run(spec, _problem(spec, workers=4), first_is_slow)
    told = [event.number for event in done.events if isinstance(event, Told)]
    _require(told != sorted(told), "It never runs two jobs at once.")
    _require(done.ledger.ranked(), "No trial reached full budget.")


def survives_failures(spec: Spec) -> None:
    def some_fail(job: Job) -> bool:
        return job.trial > 0 and (job.params["kind"] == "a" or job.number % 7 == 3)

    problem = _problem(spec, workers=2)
    ledger = _run(spec, problem, _objective(MIXED, some_fail)).ledger
    _require(all(trial.error is None for trial in ledger.ranked()), "A failed trial can win.")
    _require(len(ledger.trials) >= min(len(_run(spec, problem).ledger.trials), 8), "It gives up.")
    ledger = _run(spec, problem, _objective(MIXED, lambda job: True)).ledger
    _require(not ledger.ranked(), "There is a winner although every job failed.")


def ends_when_the_space_is_used_up(spec: Spec) -> None:
    for space in (TINY, parse_space({"only": 1})):
        ledger = _run(spec, _problem(spec, space, trials=None, workers=2)).ledger
        _require(ledger.ranked(), "No trial reached full budget.")


def ends_at_a_timeout(spec: Spec) -> None:
    problem = _problem(spec, trials=None, workers=2)
    done = Simulation(make_strategy(spec, problem), _objective(MIXED), Limits(timeout=30)).run()
    _check_jobs(done, problem)
    _require(done.ledger.ranked(), "No trial reached full budget.")


def takes_precedents_objectives_and_constraints(spec: Spec) -> None:
    rng = np.random.default_rng(1)
    known = tuple(Precedent(MIXED.sample(rng), rng.random(), f"s{n % 2}") for n in range(20))
    problem = _problem(spec, precedents=known, objectives=("size",), constraints={"size": 0.8})
    ledger = _run(spec, problem).ledger
    sizes = [ledger.result_of(trial).measures["size"] for trial in ledger.pareto_front()]
    _require(sizes and max(sizes) <= 0.8, "No trial within the constraint reached full budget.")


def continues_after_a_cut_at_any_event(spec: Spec) -> None:
    objective = _objective(MIXED, lambda job: job.number % 11 == 5)
    for workers, stride in ((1, 1), (3, 5)):
        problem = _problem(spec, trials=14, workers=workers)
        whole = _run(spec, problem, objective)
        for cut in range(0, len(whole.events) + 1, stride):
            strategy = make_strategy(spec, problem)
            resumed = Simulation(strategy, objective, journal=whole.events[:cut]).run()
            _check_jobs(resumed, problem)
            if workers == 1:
                same = resumed.ledger.jobs == whole.ledger.jobs
                _require(same, f"It continues differently after a cut at event {cut}.")


CHECKS: list[Callable[[Spec], None]] = [
    gives_valid_jobs_and_a_winner,
    repeats_with_its_seed,
    takes_results_out_of_order,
    survives_failures,
    ends_when_the_space_is_used_up,
    ends_at_a_timeout,
    takes_precedents_objectives_and_constraints,
    continues_after_a_cut_at_any_event,
]
