"""CPU time for one suggestion, once a search holds many trials."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import optuna

from benchmarks.strategies.peers.optuna_peers import suggest
from benchmarks.strategies.report import table
from benchmarks.strategies.runs import parse_method
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.core.space import Params
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.study.space_spec import parse_space

LIMITS_MS = {200: 50, 2000: 250}
WARM_UP, TIMED = 2, 20
SPACE = parse_space(
    {
        **{f"x{n}": {"low": 0.0, "high": 1.0} for n in range(4)},
        "rate": {"low": 1e-4, "high": 1.0, "log": True},
        "depth": {"low": 1, "high": 12},
        "kind": ["a", "b", "c"],
        "degree": {"low": 2, "high": 5, "when": {"kind": "b"}},
    }
)


def _loss(params: Params) -> float:
    point = SPACE.to_unit(params)
    return float(((point - 0.3) ** 2).sum() + 0.1 * np.sin(9 * point).sum())


def _milliseconds_each(one_trial: Callable[[], object]) -> float:
    for _ in range(WARM_UP):
        one_trial()
    began = time.process_time()
    for _ in range(TIMED):
        one_trial()
    return (time.process_time() - began) * 1000 / TIMED


def _result(job: Job) -> Result:
    loss = _loss(job.params) + 1 / job.budget
    return Result(loss, (loss,) * len(job.folds or [0]), 1.0)


def ours(method: str, trials: int) -> float:
    """Every ask and tell, for each new trial. Random starting points stand in for the past."""
    rng = np.random.default_rng(0)
    starts = tuple(SPACE.sample(rng) for _ in range(trials))
    problem = Problem(SPACE, starts=starts)
    strategy = make_strategy(parse_method(method), problem)
    if strategy.needs in ("budgets", "checkpoints"):
        strategy = make_strategy(parse_method(method), replace(problem, resource=Resource(high=27)))

    def one_trial() -> None:
        before = strategy.trials_started
        while strategy.trials_started == before:
            if (job := strategy.ask()) is None:
                raise LookupError("it ends earlier")
            strategy.tell(job, _result(job))

    for _ in range(trials):
        one_trial()
    return _milliseconds_each(one_trial)


def optuna_tpe(trials: int) -> float:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=trials, seed=0))

    def objective(trial: optuna.Trial) -> float:
        return _loss(suggest(trial, SPACE))

    study.optimize(objective, n_trials=trials)
    return _milliseconds_each(lambda: study.optimize(objective, n_trials=1))


def cost_table(methods: list[str]) -> str:
    peer = {trials: optuna_tpe(trials) for trials in LIMITS_MS}

    def cells(method: str, trials: int) -> list[str]:
        try:
            cost = ours(method, trials)
        except (LookupError, ValueError) as error:
            return [str(error), ""]
        over = " (over the limit)" if cost > LIMITS_MS[trials] else ""
        return [f"{cost:.1f}{over}", f"{cost / peer[trials]:.2f}"]

    rows = [["`optuna_tpe`", *(cell for ms in peer.values() for cell in (f"{ms:.1f}", "1"))]]
    rows += [[f"`{m}`", *(cell for n in LIMITS_MS for cell in cells(m, n))] for m in methods]
    header = [cell for n in LIMITS_MS for cell in (f"ms at {n:,} trials", "Ratio")]
    return table(["Method", *header], rows)
