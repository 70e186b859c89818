"""The outcome of comparing strategies: a table, a plot, and their MLflow run."""

import math
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np
from mlflow import MlflowClient

from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking.history import PastSearch
from prefect_hpo.tracking.store import ensure_experiment

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_POINTS = 300


@dataclass(frozen=True)
class Lap:
    """One search. `results` pairs the second at which each whole trial ended with its loss."""

    strategy: str
    seed: int
    run_id: str
    trials: int
    seconds: float
    results: list[tuple[float, float]]
    holdout_score: float | None

    @classmethod
    def of(cls, strategy: str, search: PastSearch, holdout_score: float | None) -> "Lap":
        ledger = search.ledger
        results = sorted((t.ended, ledger.result_of(t).loss or 0.0) for t in ledger.ranked())
        seconds = max(trial.ended for trial in ledger.trials.values())
        run_id, trials = search.run.info.run_id, len(ledger.trials)
        return cls(strategy, search.header.seed, run_id, trials, seconds, results, holdout_score)

    def best_by(self, second: float = math.inf) -> float:
        return min((loss for at, loss in self.results if at <= second), default=math.inf)


@dataclass
class Comparison:
    name: str
    metric: str
    sign: int
    laps: list[Lap]
    run_id: str = ""

    def _by_strategy(self) -> dict[str, list[Lap]]:
        names = dict.fromkeys(lap.strategy for lap in self.laps)
        return {name: [lap for lap in self.laps if lap.strategy == name] for name in names}

    def _seconds_to_par(self, lap: Lap) -> float:
        """Par is the worst final score of the lap's seed, which every strategy reaches."""
        par = max(other.best_by() for other in self.laps if other.seed == lap.seed)
        return next(at for at, loss in lap.results if loss <= par)

    def table(self) -> list[dict[str, Any]]:
        """A row of medians over the seeds for each strategy, the best search score first."""
        rows = []
        for name, laps in self._by_strategy().items():
            finals = [self.sign * lap.best_by() for lap in laps]
            holdouts = [lap.holdout_score for lap in laps if lap.holdout_score is not None]
            rows.append(
                {
                    "strategy": name,
                    "score": median(finals),
                    "lowest": min(finals),
                    "highest": max(finals),
                }
                | ({"holdout_score": median(holdouts)} if holdouts else {})
                | {
                    "trials": median(lap.trials for lap in laps),
                    "seconds": median(lap.seconds for lap in laps),
                    "seconds_to_par": median(self._seconds_to_par(lap) for lap in laps),
                }
            )
        return sorted(rows, key=lambda row: self.sign * row["score"])

    def as_markdown(self) -> str:
        """Padded, so that it also reads as plain text."""
        table = self.table()
        cells = [[key.replace("_", " ") for key in table[0]]]
        cells += [
            [
                v if k == "strategy" else f"{v:.1f}" if "seconds" in k else f"{v:.5g}"
                for k, v in row.items()
            ]
            for row in table
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
        seeds = len({lap.seed for lap in self.laps})
        caption = (
            f"Medians of {self.metric} over {seeds} seed{'s' * (seeds > 1)}. "
            "Par is the worst final score among the strategies."
        )
        return "\n".join([*lines, "", caption])

    def plot(self) -> "Figure":
        """The best score against time: the median over the seeds, in a band of their range."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        times = np.linspace(0, max(lap.seconds for lap in self.laps), PLOT_POINTS)
        for name, laps in self._by_strategy().items():
            scores = self.sign * np.array([[lap.best_by(at) for at in times] for lap in laps])
            scores[:, ~np.isfinite(scores).all(axis=0)] = np.nan
            middle = np.median(scores, axis=0)
            (line,) = axes.step(times, middle, where="post", label=name, marker="o", markevery=[-1])
            band = scores.min(axis=0), scores.max(axis=0)
            axes.fill_between(times, *band, step="post", color=line.get_color(), alpha=0.15, lw=0)
        direction = "higher" if self.sign < 0 else "lower"
        axes.set(title=self.name, xlabel="Seconds of search", xlim=(0, None))
        axes.set_ylabel(f"Best {self.metric} ({direction} is better)")
        axes.grid(alpha=0.3)
        axes.legend()
        return figure


def log_comparison(client: MlflowClient, comparison: Comparison) -> None:
    tags = {Tag.KIND: "comparison", Tag.NOTE: comparison.as_markdown()}
    experiment = ensure_experiment(client, comparison.name)
    comparison.run_id = client.create_run(experiment, tags=tags, run_name="comparison").info.run_id
    client.log_figure(comparison.run_id, comparison.plot(), "comparison.png")
    client.log_dict(comparison.run_id, {"strategies": comparison.table()}, "comparison.json")
    client.set_terminated(comparison.run_id)
