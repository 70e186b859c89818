"""Run strategies and peers on the benchmark problems, and print how they stand."""

import argparse
import time
from pathlib import Path

from benchmarks.strategies import report, suites
from benchmarks.strategies.peers import PEERS
from benchmarks.strategies.runs import Records, parse_method
from prefect_hpo.hpo_strategies.catalog import catalog

FAMILIES = ("model based", "evolution", "early stopping")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.strategies", description=__doc__)
    add = parser.add_argument
    add("--yahpo", type=Path, help="the folder of the YAHPO surrogates")
    add("--methods", nargs="+", help="strategies (as in asha:eta=4), peers, or `peers`")
    add("--problems", nargs="+", help=f"problems, or suites: {', '.join(suites.SUITES)}")
    add("--seeds", type=int, default=10)
    add("--output", type=Path, default=Path.home() / ".cache" / "prefect-hpo-benchmarks")
    add("--again", action="store_true", help="ignore the named methods' earlier records")
    add("--no-run", action="store_true", help="only print the records that there are")
    add("--cost", action="store_true", help="measure CPU time per suggestion instead")
    arguments = parser.parse_args()
    methods = arguments.methods or [n for n, e in catalog().items() if e.family in FAMILIES]
    methods = list(PEERS) if methods == ["peers"] else methods
    if arguments.cost:
        from benchmarks.strategies.cost import cost_table

        print(cost_table(methods))
        return

    groups: dict[tuple[str, ...], list[str]] = {}
    for method in methods:
        own = (
            PEERS[method][1] if method in PEERS else suites.suites_for(parse_method(method)["name"])
        )
        for names in [arguments.problems] if arguments.problems else [[each] for each in own]:
            groups.setdefault(tuple(suites.expand(names)), []).append(method)
    records = Records(arguments.output, arguments.yahpo)
    for problems, group in groups.items():
        for method in [] if arguments.no_run else dict.fromkeys(["random", *group]):
            for problem in problems:
                for seed in range(arguments.seeds):
                    records.ensure(method, problem, seed, arguments.again and method in group)
        print(report.standing(records, group, list(problems), arguments.seeds), "\n", flush=True)
    for method in methods:
        if parse_method(method)["name"] == "gp":
            print(report.head_start(records, method, arguments.seeds), "\n")
    print(f"{time.process_time():.0f} s of CPU")


main()
