"""Runs the methods that have no record yet. See the README beside this file."""

import argparse
import json
import time
import warnings
from pathlib import Path

from benchmarks.auto.cases import SETTINGS
from benchmarks.auto.names import TUNING_TABLES, UNSEEN_TABLES, Variant
from benchmarks.auto.peers import PEERS, Run
from benchmarks.auto.recorded import Case


def run_once(case: Case, method: str, seed: int) -> dict:
    """`trail` has the time, cross-validation loss, test loss and parameters of each leader."""
    run = Run(case, seed)
    if method in PEERS:
        PEERS[method](run)
    else:
        from benchmarks.auto.ours import auto

        auto(run)
    # A method with no result in time keeps its first, however late.
    trail = [step for step in run.trail if step[0] <= run.seconds] or run.trail[:1]
    return {
        "seconds": run.seconds,
        "trials": run.trials,
        "defaults": case.default_test_loss(),
        "trail": [(at, loss, case.test_loss(params), params) for at, loss, params in trail],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Parquet tables and their manifest.json")
    parser.add_argument("--methods", nargs="+", default=[*PEERS, "auto"])
    parser.add_argument("--tables", nargs="+", default=TUNING_TABLES + UNSEEN_TABLES)
    parser.add_argument("--models", nargs="+", default=list(SETTINGS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--again", action="store_true", help="Replace these methods' records")
    variant, given = Variant.parse(parser)
    warnings.simplefilter("ignore")
    for table in given.tables:
        for kind in given.models:
            case, spent = Case(given.folder, variant, table, kind), {}
            for method in given.methods:
                began = time.process_time()
                for seed in range(given.seeds):
                    path = case.folder / variant.record(method, seed)
                    if given.again or not path.exists():
                        path.write_text(json.dumps(run_once(case, method, seed)))
                spent[method] = round(time.process_time() - began)
            print(table, kind, "CPU seconds:", spent, flush=True)


if __name__ == "__main__":
    main()
