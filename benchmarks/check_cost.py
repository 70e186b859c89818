"""The share of a live retune that the data checks take.

python -m benchmarks.check_cost [--rows 10000 1000000]

That is the review before the search, and the version's record after it. Both count in full, though
other processes start during the one, and the final fit runs during the other.
"""

import argparse
import os
import tempfile
import time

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
        spent.append(time.monotonic() - began)
        return answer

    setattr(owner, name, timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    spent = []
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
        for rows in parser.parse_args().rows:
            for order in (None, "t"):
                table, name = made_up_table(rows, order), f"cost {rows} {order}"
                for known in (table.head(round(0.95 * rows)), table):
                    spent.clear()
                    result = prefect_hpo.tune(
                        known, name=name, target="y", time=order, trials=2, cv=2, progress=False
                    )
                print(
                    f"{rows:,} rows, {'ordered' if order else 'plain'}: {result.decision} in "
                    f"{result.seconds:.1f} s, of which {spent[0]:.2f} s and "
                    f"{sum(spent[1:]):.2f} s, or {sum(spent) / result.seconds:.1%}",
                    flush=True,
                )
        leave_embedded_servers()


if __name__ == "__main__":
    main()
