"""Markdown tables of regret, with paired verdicts."""

import math
from functools import cache

import numpy as np
from scipy.stats import wilcoxon

from benchmarks.strategies import suites
from benchmarks.strategies.runs import Records, parse_method

# Regrets closer to zero than this are all as good as solved.
LEAST_REGRET = 1e-3
LEVEL = 0.05


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


@cache
def _optimum(records: Records, problem: str) -> float:
    known = suites.load(problem, records.yahpo).optimum
    return records.best_known(problem) if known is None else known


def regrets(
    records: Records, method: str, problem: str, seeds: int, limit: float | None = None
) -> np.ndarray | None:
    """The regret of each seed within the limit; 1 where nothing reached full budget in time."""
    runs = [records.read(method, problem, seed) for seed in range(seeds)]
    if None in runs:
        return None
    benchmark, optimum = suites.load(problem, records.yahpo), _optimum(records, problem)
    limit = limit or benchmark.seconds or benchmark.trials
    curves = [[loss - optimum for at, loss in run["curve"] if at <= limit] for run in runs]
    return np.array([min(curve, default=1.0) for curve in curves])


def verdict(pairs: list[tuple[np.ndarray | None, np.ndarray | None]]) -> str:
    """A Wilcoxon test on log regret, paired by problem and seed, and the ratio of regrets."""
    logs = [np.log(np.maximum(p, LEAST_REGRET)) for p in pairs if all(r is not None for r in p)]
    if not logs:
        return "not run"
    gaps = np.concatenate([ours - theirs for ours, theirs in logs])
    word = "level"
    if gaps.any() and wilcoxon(gaps).pvalue < LEVEL:
        word = "better" if wilcoxon(gaps, alternative="less").pvalue < 0.5 else "worse"
    return f"{word} ({math.exp(gaps.mean()):.2f})"


def standing(records: Records, methods: list[str], problems: list[str], seeds: int) -> str:
    """Median regret by problem, and each method's verdict against random search and its peers."""
    peers = {m: suites.COUNTERPARTS.get(parse_method(m)["name"], []) for m in methods}
    names = dict.fromkeys(["random", *methods, *(p for each in peers.values() for p in each)])
    found = {name: [regrets(records, name, p, seeds) for p in problems] for name in names}

    def against(method: str, other: str) -> str:
        return verdict(list(zip(found[method], found[other], strict=True)))

    rows = [
        [
            f"`{name}`",
            *("" if each is None else f"{np.median(each):.4f}" for each in found[name]),
            "" if name == "random" else against(name, "random"),
            "; ".join(f"`{peer}`: {against(name, peer)}" for peer in peers.get(name, [])),
        ]
        for name in names
        if any(each is not None for each in found[name])
    ]
    return table(["Method", *problems, "Against random", "Against its counterpart"], rows)


def head_start(records: Records, method: str, seeds: int) -> str:
    """The method after 50 trials beside Optuna's TPE after 100, on the smooth functions."""
    rows = []
    for problem in suites.SUITES["smooth"]:
        pair = (
            regrets(records, method, problem, seeds, 50),
            regrets(records, "optuna_tpe", problem, seeds),
        )
        if all(each is not None for each in pair):
            rows.append([problem, *(f"{np.median(each):.4f}" for each in pair), verdict([pair])])
    return table(["Problem", f"`{method}`, 50 trials", "`optuna_tpe`, 100 trials", "Verdict"], rows)
