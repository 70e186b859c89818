"""Replays real tables with accidents, and scores the served model on clean later rows.

python -m benchmarks.accidents FOLDER [--only accidents|clean|shifts] [--sample 0.25]

The folder holds Parquet tables and a manifest.json that gives each one's name, file, target, task
and time_column. Every run goes through the product's checks, search and gate, in this process.
"""

import argparse
import json
import os
import tempfile
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks.accident_kinds import IN_ROWS, IN_TABLE, Night
from benchmarks.retuning import Retunes
from prefect_hpo.core.errors import InputError
from prefect_hpo.tracking.store import own_mlflow_settings

SIZES = {"small": (1200, 0.25), "large": (6000, 0.06)}
MODELS = ("hist_gradient_boosting", "linear")
NEWEST_ROWS = 48
CLEAN_RETUNES = 8
MOST_RISE = 0.1
LEAST_DISTINCT_TIMES = 100


class Stream:
    """A table whose first `rows` are known at first, and that then grows by a `step` each night."""

    def __init__(self, entry, size, model, arguments):
        self.rng = np.random.default_rng(
            [arguments.seed, zlib.crc32(entry["name"].encode()), len(size)]
        )
        table, self.target = pd.read_parquet(arguments.folder / entry["file"]), entry["target"]
        self.time, self.classifies = entry["time_column"], entry["task"] != "regression"
        rows, share = SIZES[size]
        self.rows = min(rows, int(len(table) / (1 + share * (CLEAN_RETUNES + 2))))
        self.step = round(share * self.rows)
        needed = self.rows + self.step * (CLEAN_RETUNES + 2)
        if self.time:
            table = table.sort_values(self.time, kind="stable")
            if table[self.time].nunique() < LEAST_DISTINCT_TIMES:
                table[self.time] = np.arange(len(table))
            # Any stretch of the table, with every row or with some left out evenly.
            table = table.iloc[:: self.rng.integers(1, max(len(table) // needed, 1) + 1)]
            table = table.iloc[self.rng.integers(max(len(table) - needed, 0) + 1) :]
        else:
            table = table.sample(frac=1, random_state=self.rng)
        self.table = table.head(needed).reset_index(drop=True)
        self.facts = {
            "table": entry["name"],
            "ordered": bool(self.time),
            "size": size,
            "model": model,
        }
        task = "classification" if self.classifies else "regression"
        settings = {"target": self.target, "time": self.time, "task": task, "model": model}
        settings["metric"] = "neg_log_loss" if self.classifies else None
        self.first = Retunes({**settings, "trials": 1, "cv": 2}).after(self.until(0))

    def until(self, night, table=None):
        return (self.table if table is None else table).head(self.rows + night * self.step)

    def period(self, night, nights=1, table=None):
        return self.until(night + nights, table).tail(nights * self.step)

    def loss(self, state, rows):
        """The served model's log loss or RMSE. With no state, a constant's from the first rows."""
        truth, known = rows[self.target], self.until(0)[self.target]
        if not self.classifies:
            said = state.respond("predict", rows) if state else np.full(len(rows), known.mean())
            return root_mean_squared_error(truth, said)
        shares = known.value_counts(normalize=True).sort_index()
        said = state.respond("predict_proba", rows) if state else np.tile(shares, (len(rows), 1))
        is_known = truth.isin(shares.index).to_numpy()
        return log_loss(truth[is_known], said[is_known], labels=shares.index)

    def columns(self):
        profile = self.first.newest.table.record.profile
        names = [name for name in profile.columns if name != self.time]
        return sorted(names, key=lambda name: -profile.columns[name].weight)


def attempt(state, table):
    try:
        return state.after(table)
    except InputError:
        return None  # The run fails with the cause, and no alias moves.


def accidents(stream, arguments):
    """For each accident: how far the served loss rises, and what becomes of the repair."""
    champion, table, later = stream.first.promoted(), stream.until(1), stream.period(1, 3)
    # A clean retune may itself do worse on later rows than the champion, by chance.
    usual = max(stream.loss(each, later) for each in (champion, champion.after(table)))
    constant, everyone = stream.loss(None, later), np.arange(len(table))
    extents = {"newest": everyone[-NEWEST_ROWS:], "new": everyone[stream.rows :], "all": everyone}
    cases = [(kind, each, IN_ROWS[kind]) for kind in IN_ROWS for each in extents]
    for kind, extent, accident in [*cases, *((kind, "all", IN_TABLE[kind]) for kind in IN_TABLE)]:
        if stream.rng.random() >= arguments.sample:
            continue
        night = Night(
            table, stream.target, stream.columns(), extents[extent], stream.classifies, stream.rng
        )
        if (broken := accident(night)) is None:
            continue
        hit = attempt(champion, broken.reset_index(drop=True))
        loss = stream.loss(hit or champion, later)
        repaired = hit and hit.plan(table).review.findings
        yield {
            "kind": kind,
            "extent": extent,
            "decision": hit.verdict.decision if hit else "refused",
            "rise": loss / usual - 1,
            "past constant": usual <= constant < loss,
            # A hold that the clean table gets anyway is counted among the clean retunes.
            "repair held": bool(repaired) and not champion.plan(table).review.findings,
            "reason": repaired,
        }


def clean(stream, arguments):
    state = stream.first
    yield {
        "kind": "first",
        "held": state.verdict.decision == "held",
        "reason": state.verdict.reason,
    }
    state = state.promoted()
    for night in range(1, CLEAN_RETUNES + 1):
        state = state.after(stream.until(night))
        health = state.review and state.review.health
        yield {
            "kind": "retune",
            "held": state.verdict.decision == "held",
            "degraded": bool(health and health.degraded),
            "reason": state.verdict.reason,
        }


def _turned(labels, stream):
    if stream.classifies:
        classes = np.unique(stream.table[stream.target])
        return np.roll(classes, 1)[np.searchsorted(classes, labels)]
    return 2 * labels.mean() - labels


SHIFTS = {
    "times 1.6": lambda y, stream: None if stream.classifies else y * 1.6,
    "times 3": lambda y, stream: None if stream.classifies else y * 3,
    "up by 2 spreads": lambda y, stream: None if stream.classifies else y + 2 * y.std(),
    "turned round": _turned,
}


def shifts(stream, arguments):
    """For each lasting shift: whether a model of all its rows is served two runs later."""
    for kind, shift in SHIFTS.items():
        table, state, labels = (
            stream.table.copy(),
            stream.first.promoted(),
            stream.table[stream.target],
        )
        if (shifted := shift(labels[stream.rows :].to_numpy(), stream)) is None:
            continue
        table[stream.target] = np.concatenate([labels[: stream.rows], shifted])
        for night in (1, 2):
            state = state.after(stream.until(night, table))
        later = stream.period(2, table=table)
        yield {
            "kind": kind,
            "followed": state.verdict.promotes and not len(state.review.left_out),
            "loss ratio": stream.loss(state, later) / stream.loss(stream.first.promoted(), later),
            "reason": state.verdict.reason,
        }


PARTS = {"accidents": accidents, "clean": clean, "shifts": shifts}


def replay(part, arguments, case):
    with threadpool_limits(1), own_mlflow_settings(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            stream = Stream(*case, arguments)
        except InputError:
            return []  # Such as a table of free text alone, which has no column to learn from.
        return [stream.facts | each for each in PARTS[part](stream, arguments)]


def summarize(part, results):
    if part == "accidents":
        results["held"] = results.decision.isin(["held", "refused"])
        results["safe"] = (results.rise < MOST_RISE) & ~results["past constant"]
    figures = {
        "accidents": ["held", "safe", "past constant", "repair held"],
        "clean": ["held", "degraded"],
        "shifts": ["followed", "loss ratio"],
    }[part]
    results[figures] = results[figures].astype(float)
    for by in (["kind"], ["ordered", "size"], np.full(len(results), "all")):
        groups = results.groupby(by)
        print(
            groups[figures]
            .mean()
            .assign(runs=groups.size())
            .to_string(float_format="{:.3f}".format),
            end="\n\n",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--sample", type=float, default=1.0, help="the share of accidents to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for each run's line")
    arguments = parser.parse_args()
    manifest = json.loads((arguments.folder / "manifest.json").read_bytes())
    entries = [each for each in manifest if each["name"] in (arguments.tables or [each["name"]])]
    # Each table meets both sizes and both models, and the seed decides which goes with which.
    cases = [
        (entry, size, MODELS[(at + number + arguments.seed) % 2])
        for number, entry in enumerate(entries)
        for at, size in enumerate(SIZES)
    ]
    for part in [arguments.only] if arguments.only else PARTS:
        with tempfile.TemporaryDirectory() as home, ProcessPoolExecutor() as processes:
            os.environ.update(PREFECT_HPO_HOME=home, LOKY_MAX_CPU_COUNT="1")
            lines = processes.map(partial(replay, part, arguments), cases)
            results = pd.DataFrame(line for each in lines for line in each)
        summarize(part, results)
        if arguments.output:
            results.to_csv(arguments.output / f"{part}-{arguments.seed}.csv", index=False)


if __name__ == "__main__":
    main()
