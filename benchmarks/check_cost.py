"""What the data checks add to a live retune.

python -m benchmarks.check_cost [--rows 10000] [--trials 2] [--cv 2] [--pairs 0]

It gives the time that the review before the search and the version's record take. Part of that
passes while other processes start or fit, so `--pairs` also retunes with and without the checks.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd

import prefect_hpo
from prefect_hpo.core.process import switch_off_telemetry


def made_up_table(rows, ordered):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 16))).add_prefix("x")
    for name, count in {"shop": 40, "region": 5}.items():
        table[name] = pd.Series(rng.integers(count, size=rows)).map(f"{name}{{}}".format)
    table["y"] = table.x0 * table.x1 + np.sin(table.x2) + (table.region > "region2")
    table["y"] += rng.normal(size=rows)
    return table.assign(t=pd.date_range("2020", periods=rows, freq="min")) if ordered else table


def timing(owner, name, spent):
    function = getattr(owner, name)

    def timed(*given):
        began = time.monotonic()
        answer = function(*given)
        spent.append((time.monotonic() - began, answer))
        return answer

    setattr(owner, name, timed)


def without_checks(profile):
    from prefect_hpo.data.checks.profile import Profile
    from prefect_hpo.data.checks.soundness import Soundness
    from prefect_hpo.engine.kinds import table_review
    from prefect_hpo.registry.watching import Health

    patches = ExitStack()
    for owner, name, answer in [
        (table_review, "check_soundness", lambda *given: Soundness()),
        (
            table_review,
            "check_health",
            lambda version, *given: Health(version.version, "sound", ""),
        ),
        (Profile, "of", lambda *given: profile),
    ]:
        patches.enter_context(patch.object(owner, name, answer))
    return patches


def measure(rows, order, given, spent):
    table = made_up_table(rows, order)

    def retune(name, night):
        known = table.head(round(rows * (1 - 0.03 * (given.pairs + 1 - night))))
        settings = {"time": order, "trials": given.trials, "cv": given.cv, "progress": False}
        spent.clear()
        return prefect_hpo.tune(
            known, name=f"{name} {rows} {order}", target="y", **settings
        ).seconds

    retune("with", 0)
    profile = next(answer for _, answer in spent if type(answer).__name__ == "Profile")
    seconds, checks = retune("with", 1), sum(each for each, _ in spent)
    print(
        f"{rows:,} rows, {'ordered' if order else 'plain'}: {checks:.2f} s of {seconds:.1f} s",
        flush=True,
    )
    pairs = []
    for night in range(given.pairs + 2) if given.pairs else ():
        with without_checks(profile):
            bare = retune("without", night)
        if night > 1:
            pairs.append((retune("with", night), bare))
    if pairs:
        ours, bare = np.mean(pairs, axis=0)
        error = np.std([a - b for a, b in pairs], ddof=1) / len(pairs) ** 0.5 / bare
        print(f"  {ours:.1f} s against {bare:.1f} s without: {ours / bare - 1:+.1%} ± {error:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--trials", type=int, default=2)
    parser.add_argument("--cv", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=0)
    given, spent = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as home:
        os.environ["PREFECT_HPO_HOME"] = home
        switch_off_telemetry()
        from prefect_hpo.data.checks.profile import Profile
        from prefect_hpo.deployments.servers.prefect_server import leave_embedded_servers
        from prefect_hpo.engine.kinds import table as kind
        from prefect_hpo.engine.kinds.table_version import TableVersion

        timing(kind, "review_table", spent)
        timing(TableVersion, "table_files", spent)
        timing(Profile, "of", spent)
        for rows in given.rows:
            for order in (None, "t"):
                measure(rows, order, given, spent)
        leave_embedded_servers()


if __name__ == "__main__":
    main()
