"""How often the report's cautions are right, and what the report costs.

python benchmarks/review.py [FOLDER_OF_TABLES]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.data.checks.skill import column_skills
from prefect_hpo.data.prepared import check_table, split_table
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.report.cautions import (
    edge_cautions,
    failure_cautions,
    leak_cautions,
)
from prefect_hpo.report.contents import Report
from prefect_hpo.report.leaderboard import Leaderboard
from prefect_hpo.report.page import as_html
from prefect_hpo.study.loading import load_study
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.tracking.journal import Header

SPACE = {name: {"low": 0.0, "high": 1.0} for name in "abcdef"}
SEARCHES = 40
TRIALS = 50


def bowl(params, rng, centre=0.6):
    """`a` and `b` matter, and the other four are idle."""
    return (params["a"] - centre) ** 2 + (params["b"] - 0.3) ** 2 + rng.normal(0, 0.02)


CASES = {
    "optimum inside": (bowl, edge_cautions),
    "optimum beyond the edge": (lambda p, rng: bowl(p, rng, 1.3), edge_cautions),
    "a fifth fail at random": (lambda p, rng: None if rng.random() < 0.2 else bowl(p, rng), None),
    "a slab of a fifth fails": (lambda p, rng: None if p["c"] > 0.8 else bowl(p, rng), None),
    "a corner fails": (lambda p, rng: None if min(p["c"], p["d"]) > 0.6 else bowl(p, rng), None),
}


def search(strategy, function, seed, trials=TRIALS):
    problem, rng = Problem(parse_space(SPACE), seed, trials), np.random.default_rng([seed, 99])

    def objective(job):
        loss = function(job.params, rng)
        return Result(loss, seconds=1, error="ValueError: " if loss is None else None)

    ledger = Simulation(make_strategy(strategy, problem), objective).run().ledger
    shared = {name: value for name, value in vars(problem).items() if name in Header.model_fields}
    names = dict.fromkeys(["search_id", "name", "metric"], "value")
    header = Header(**shared, **names, kind="function", started=0, strategy={}, sign=1)
    return Leaderboard(header, ledger)


def caution_rates():
    for case, (function, check) in CASES.items():
        for strategy in ("random", "tpe"):
            searches = [search(strategy, function, seed) for seed in range(SEARCHES)]
            said = [check(each) if check else failure_cautions(each.ledger) for each in searches]
            print(f"{case}, {strategy}: a caution in {sum(map(bool, said))} of {SEARCHES}")


def costs():
    for trials in (10, 100, 1000, 10_000):
        board = search("random", bowl, 0, trials)
        began = time.process_time()
        report = Report(Leaderboard(board.header, board.ledger))
        report.cautions = edge_cautions(report.leaderboard) + failure_cautions(board.ledger)
        size = len(as_html(report)) // 1000
        print(f"{trials:,} trials: {time.process_time() - began:.2f} s of CPU, {size} kB")


def leaks(folder):
    for entry in json.loads((folder / "manifest.json").read_text()):
        rows = pd.read_parquet(folder / entry["file"])
        table = split_table(
            check_table(load_study(rows, name="leaks", target=entry["target"]), rows)
        )
        skills = column_skills(table.dataset, table.folds.split.search)
        best = max(skills, key=skills.get)
        said = leak_cautions(table.dataset, table.folds.split)
        print(f"{entry['file']}: {best} {skills[best]:.2f}", *said)


if __name__ == "__main__":
    costs()
    caution_rates()
    if sys.argv[1:]:
        leaks(Path(sys.argv[1]))
