"""Real fits, each made once and remembered with its CPU time, for every method to draw on."""

import json
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path

from benchmarks.auto.cases import FEWER_ROWS, SETTINGS, nearest, prepare
from benchmarks.auto.names import Variant
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.space import Range
from prefect_hpo.training.fitting import TrainingRows
from prefect_hpo.training.race_work import loss_of
from prefect_hpo.training.table_work import TableWork
from prefect_hpo.training.watching import Watch, watch_warm_starts, watcher_of

TEST = -1
Curve = dict[int, float]


class Case:
    """One table and model. A record's points are (count, loss, fit seconds, scoring seconds).

    A model without an iteration count has one point, at count 0.
    """

    def __init__(self, tables: Path, variant: Variant, name: str, kind: str) -> None:
        self.name, self.kind, self.setting = name, kind, SETTINGS[kind]
        self.variant = variant
        rows = FEWER_ROWS.get(name, self.setting.rows)
        self.table = table = prepare(tables, name, self.setting.preset, rows)
        (self.model,) = table.models.models.values()
        self.space, self.count = self.model.space, self.setting.count
        self.defaults = self.space.adapt(self.model.defaults)
        self.lattice = {n: self._axis(n) for n in self.setting.lattice if n in self.defaults}
        self.folder = variant.folder(name, kind)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path = self.folder / "fits.jsonl"
        self._path.touch()
        self.records = dict(map(json.loads, self._path.read_text().splitlines()))
        self._work = TableWork(table.metric, table.folds, table.models, Resource())
        self._test = None
        self.real_seconds = 0.0

    def _axis(self, name: str) -> list[float]:
        dimension, default = self.space.dimensions[name], self.defaults[name]
        assert isinstance(dimension, Range)
        values = [value for value in self.setting.lattice[name] if dimension.contains(value)]
        if name == "gamma":
            values = [default * 2.0**power for power in range(-12, 9)]
            return [value for value in values if dimension.contains(value)]
        return [default if value == nearest(default, values) else value for value in values]

    def snap(self, params: dict) -> dict:
        return {
            name: nearest(value, self.lattice[name]) if name in self.lattice else value
            for name, value in sorted(params.items())
            if name != self.count
        }

    @contextmanager
    def unbilled(self):
        """Time in here is the benchmark's own, and no method's."""
        began = time.process_time()
        yield
        self.real_seconds += time.process_time() - began

    def fit(
        self,
        params: dict,
        fold: int,
        counts: list[int],
        stop: Callable[[Curve], bool] = lambda curve: False,
        share: float = 1.0,
    ) -> tuple[Curve, float, list[float]]:
        """The losses at `counts` until `stop`, the fit's seconds, and those of each scoring."""
        with self.unbilled():
            key = json.dumps([self.snap(params), fold, round(share, 3)])
            if (found := _read(self.records.get(key, []), counts, stop)) is None:
                self.records[key] = self._record(self.snap(params), fold, share, counts, stop)
                with self._path.open("a") as file:
                    file.write(json.dumps([key, self.records[key]]) + "\n")
                found = _read(self.records[key], counts, stop)
            return found

    def test_loss(self, params: dict) -> float:
        """The loss on the test rows of a fit on all the search rows."""
        count = nearest(params[self.count], self.setting.counts) if self.count else 0
        return self.fit(params, TEST, [count])[0][count]

    def default_test_loss(self) -> float:
        if "defaults" not in self.records:
            training, _, rows = self._rows(TEST, 1.0)
            predictions = self.table.metric.predictions(training.fit({}).predictor, rows)
            self.records["defaults"] = -predictions.score()
            with self._path.open("a") as file:
                file.write(json.dumps(["defaults", self.records["defaults"]]) + "\n")
        return self.records["defaults"]

    def _rows(self, fold: int, share: float):
        if fold != TEST:
            return *self._work.encode(self.model, fold, share), self.table.folds[fold][1]
        if self._test is None:
            dataset, split = self.table.dataset, self.table.folds.split
            training = TrainingRows(dataset, self.model, split.search)
            encoded = training.blank.encode(dataset.given.iloc[split.holdout])
            self._test = training, encoded, split.holdout
        return self._test

    def _record(self, params: dict, fold: int, share: float, counts: list[int], stop) -> list:
        training, encoded, rows = self._rows(fold, share)
        points, began = [], time.process_time()
        own = self.space.resolve(params) | ({self.count: counts[-1]} if self.count else {})
        predictor = training.unfitted(own)

        def look(count: int, respond) -> bool:
            now = time.process_time()
            loss = loss_of(self.table.metric, predictor, rows, respond)
            fitting = now - began - sum(point[3] for point in points)
            points.append((count, loss, fitting, time.process_time() - now))
            return count in counts and stop({c: each for c, each, *_ in points if c in counts})

        recorded = counts if fold == TEST else [c for c in self.setting.counts if c <= counts[-1]]
        watch = Watch(encoded, set(recorded), look)
        if self.count:
            watcher = watcher_of(self.model.estimator, len(training.y), ()) or watch_warm_starts
            training.watch(predictor, watcher, watch)
        else:
            look(0, watch.answers_of(predictor.estimator.fit(training.x, training.y)))
        return points


def _read(points: list, counts: list[int], stop) -> tuple[Curve, float, list[float]] | None:
    known, curve, scorings = {point[0]: point for point in points}, {}, []
    for count in counts:
        if count not in known:
            return None
        _, curve[count], seconds, scoring = known[count]
        scorings.append(scoring)
        if stop(curve):
            break
    return curve, seconds, scorings
