"""One preset on one tuning table at one size: the error and cost of any configuration."""

import json
import math
import time
from pathlib import Path

from benchmarks.auto.cases import prepare
from benchmarks.auto.names import PRIOR_TABLES
from benchmarks.auto.report import error_of
from prefect_hpo.core.jobs import Job
from prefect_hpo.training.race_work import prepare_races

SIZES = {
    800: dict.fromkeys(PRIOR_TABLES, 800) | {"concrete": 600},
    5000: dict.fromkeys(("magic", "california", "adult", "protein", "bike"), 5000)
    | {"telco_churn": 4500, "wine_quality": 4000, "phoneme": 3400},
}


class _OneSplit(list):
    """Many scored rows rank configurations better than small folds do, at the price of one fit."""

    count = 1


class PriorTask:
    def __init__(self, tables: Path, store: Path, preset: str, name: str, rows: int) -> None:
        table = prepare(tables, name, preset, rows)
        (self.model,) = table.models.models.values()
        self.width = len(table.dataset.schema)
        self._work, guidance = prepare_races(table.metric, table.folds, table.models)
        self._work.folds = _OneSplit([(table.folds.split.search, table.folds.split.holdout)])
        self._pinned = guidance.pinned
        self._path = store / "priors" / f"{preset}-{name}-{rows}.jsonl"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        self._known = dict(map(json.loads, self._path.read_text().splitlines()))

    def assess(self, guess: dict) -> tuple[float, float]:
        """The logs of the error and of the CPU seconds. An empty guess is the defaults."""
        if (key := json.dumps(guess, sort_keys=True)) not in self._known:
            own = {n: v / self.width if n == "gamma" else v for n, v in guess.items()}
            params = self.model.space.adapt(self.model.defaults | own | self._pinned)
            self._work.encode(self.model, 0, 1.0)
            began = time.process_time()
            result, _ = self._work.run(Job(0, 0, params), None)
            self._known[key] = error_of(result.loss), time.process_time() - began
            with self._path.open("a") as file:
                file.write(json.dumps([key, self._known[key]]) + "\n")
        error, seconds = self._known[key]
        return math.log(error), math.log(seconds)


def tasks_of(tables: Path, store: Path, preset: str) -> list[PriorTask]:
    sized = (each for size in SIZES.values() for each in size.items())
    return [PriorTask(tables, store, preset, name, rows) for name, rows in sized]
