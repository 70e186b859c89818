"""Runs one method on one problem with one seed, and keeps the record."""

import json
import re
import time
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.strategies import suites
from benchmarks.strategies.peers import PEERS
from benchmarks.strategies.peers.trainer import Trainer
from benchmarks.strategies.problems import Benchmark
from prefect_hpo import hpo_strategies
from prefect_hpo.core.jobs import Told
from prefect_hpo.core.problem import Problem
from prefect_hpo.hpo_strategies.catalog import find, make_strategy
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation


def parse_method(method: str) -> dict:
    """`asha:eta=4,sampler=tpe` as a strategy's name and options."""
    name, _, options = method.partition(":")
    return {"name": name, **dict(pair.split("=") for pair in options.split(",") if pair)}


@cache
def _code_version(method: str) -> int:
    if method in PEERS:
        return 0
    family = find(parse_method(method)["name"]).family.replace(" ", "_")
    package = Path(hpo_strategies.__file__).parent
    files = sorted([*package.glob(f"{family}.py"), *package.glob(f"{family}/*.py")])
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def _run_ours(method: str, benchmark: Benchmark, seed: int) -> list[tuple[float, float]]:
    problem = Problem(
        benchmark.space, seed, benchmark.trials, 1, benchmark.resource, benchmark.folds
    )
    strategy = make_strategy(parse_method(method), problem)
    done = Simulation(strategy, benchmark.objective(seed), Limits(benchmark.seconds)).run()
    ledger = done.ledger
    if benchmark.truth:
        return [(benchmark.seconds, benchmark.truth(ledger.ranked()[0].params))]
    curve = []
    for event in done.events:
        if isinstance(event, Told):
            job, loss = ledger.jobs[event.number], ledger.results[event.number].loss
            if loss is not None and job.budget == benchmark.resource.high:
                curve.append((event.at if benchmark.seconds else job.trial + 1, loss))
    return curve


@dataclass(frozen=True)
class Records:
    """A record's `curve` holds each full-budget loss, with its trial count or simulated time."""

    folder: Path
    yahpo: Path | None

    def _path(self, method: str, problem: str, seed: int) -> Path:
        return self.folder / problem / re.sub(r"[^\w.=,]", "-", method) / f"{seed}.json"

    def read(self, method: str, problem: str, seed: int) -> dict | None:
        path = self._path(method, problem, seed)
        return json.loads(path.read_text()) if path.exists() else None

    def best_known(self, problem: str) -> float:
        records = (json.loads(path.read_text()) for path in self.folder.glob(f"{problem}/*/*.json"))
        return min(loss for record in records for _, loss in record["curve"])

    def ensure(self, method: str, problem: str, seed: int, again: bool = False) -> None:
        """Run, unless the record is from the present code of the method's family."""
        code, known = _code_version(method), self.read(method, problem, seed)
        if known and known["code"] == code and not again:
            return
        benchmark = suites.load(problem, self.yahpo)
        peer = method in PEERS and resolve_name(f"{__package__}.peers.{PEERS[method][0]}")
        began = time.process_time()
        curve = Trainer(benchmark, seed).run(peer) if peer else _run_ours(method, benchmark, seed)
        record = {"code": code, "cpu": time.process_time() - began, "curve": curve}
        path = self._path(method, problem, seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(record))
        path.with_suffix(".part").replace(path)
