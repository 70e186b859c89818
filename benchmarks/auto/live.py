"""The real command against Optuna as an expert writes it: boosting, one core, the wall clock.

Our clock starts as the command is launched, on fresh stores. Optuna's starts with its libraries
imported and the table read. Nothing is recorded or snapped, and both use the same five folds.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import optuna

from benchmarks.auto.cases import describe, test_error
from benchmarks.auto.names import UNSEEN_TABLES
from benchmarks.auto.peers import PATIENCE, suggest
from prefect_hpo.core.jobs import Told
from prefect_hpo.core.problem import Resource
from prefect_hpo.data.prepared import PreparedTable, check_table, split_table
from prefect_hpo.data.reading import read_table
from prefect_hpo.study.loading import load_study
from prefect_hpo.tracking.journal import JOURNAL_NAME, read_journal
from prefect_hpo.training.table_work import TableWork

Trail = list[tuple[float, dict]]


def run_command(study: Path) -> Trail:
    """When each new leader was known, in seconds from the launch."""
    home = study.parent / "home"
    command = [Path(sys.executable).with_name("prefect-hpo"), "tune", study, "--json"]
    launched = time.time()
    subprocess.run(
        command,
        env=os.environ | {"PREFECT_HPO_HOME": str(home)},
        check=True,
        stdout=subprocess.PIPE,
    )
    header, events = read_journal(next(home.rglob(JOURNAL_NAME)))
    ledger, trail = header.ledger([]), []
    for event in events:
        ledger.apply(event)
        leader = ledger.leader
        if isinstance(event, Told) and leader and (not trail or leader.params != trail[-1][1]):
            trail.append((header.started + event.at - launched, leader.params))
    return trail


def run_optuna(table: PreparedTable, seconds: float, seed: int) -> Trail:
    (model,) = table.models.models.values()
    work = TableWork(table.metric, table.folds, table.models, Resource())
    count = model.space.dimensions["max_iter"]
    tuned = model.space.without("max_iter")
    target, trail, best, began = table.dataset.target, [], math.inf, time.time()

    def objective(trial: optuna.Trial) -> float:
        nonlocal best
        params, losses, counts = suggest(trial, tuned.dimensions), [], []
        stopping = {"early_stopping": True, "n_iter_no_change": PATIENCE["boosting"]}
        for fold, (_, scored) in enumerate(table.folds):
            training, encoded = work.encode(model, fold, 1.0)
            predictor = training.unfitted(params | stopping | {"max_iter": int(count.high)})
            truth = target.values[scored]
            truth = truth if target.labels is None else target.labels[truth]
            predictor.estimator.fit(training.x, training.y, X_val=encoded, y_val=truth)
            losses.append(-table.metric.predictions(predictor, scored, encoded).score())
            counts.append(predictor.estimator.validation_score_.argmax())
            trial.report(fmean(losses), fold)
            if trial.should_prune() or (trail and time.time() - began > seconds):
                raise optuna.TrialPruned
        if fmean(losses) < best:
            best = fmean(losses)
            trail.append((time.time() - began, params | {"max_iter": count.snap(fmean(counts))}))
        return fmean(losses)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial(tuned.adapt(model.defaults))
    study.optimize(objective, timeout=seconds)
    return trail


def compare(folder: Path, name: str, seconds: float, seed: int) -> str:
    about = describe(folder, name)
    data = {"source": str((folder / about["file"]).resolve()), "target": about["target"]}
    settings = {"data": data, "budget": {"timeout": seconds}, "workers": 1, "seed": seed}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "live.yaml")
        path.write_text(json.dumps(settings))
        study = load_study(path)
        table = split_table(check_table(study, read_table(study.data.source, study.data.read)))
        trail = run_command(path)
    in_time = [step for step in trail if step[0] <= seconds] or trail[:1]
    ours = [(at, test_error(table, params)) for at, params in in_time]
    theirs_at, their_params = run_optuna(table, seconds, seed)[-1]
    theirs = test_error(table, their_params)
    reached = min((at for at, error in ours if error <= theirs), default=None)
    cells = [name, f"{len(table.dataset):,}", f"{theirs:.4g}", f"{theirs_at:.0f} s"]
    cells += [f"{ours[-1][1] / theirs - 1:+.1%}", f"{reached:.0f} s" if reached else "missed"]
    cells += [f"{taken / reached:.1f}x" if reached else "" for taken in (seconds, theirs_at)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Parquet tables and their manifest.json")
    parser.add_argument("--tables", nargs="+", default=UNSEEN_TABLES)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| Table | Rows | Optuna's test error | Found at | `auto` against it |", end="")
    print(" Reached at | Speed-up | Against its own time |\n|---|" + "--:|" * 7)
    for name in given.tables:
        print(compare(given.folder, name, given.seconds, given.seed), flush=True)


if __name__ == "__main__":
    main()
