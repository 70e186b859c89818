"""A comparison of strategies: a table, a plot, and their MLflow run."""

import math
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np
from mlflow import MlflowClient

from prefect_hpo.core.tags import Tag
from prefect_hpo.report.summary import aligned
from prefect_hpo.tracking.history import PastSearch
from prefect_hpo.tracking.store import ensure_experiment

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_POINTS = 300


@dataclass(frozen=True)
class StrategyRun:
    """One search. `results` pairs the second at which each whole trial ended with its loss."""

    strategy: str
    seed: int
    run_id: str
    trials: int
    seconds: float
    results: list[tuple[float, float]]
    holdout_score: float | None

    @classmethod
    def of(cls, strategy: str, search: PastSearch, holdout_score: float | None) -> "StrategyRun":
        ledger = search.ledger
        results = sorted((t.ended, ledger.result_of(t).loss or 0.0) for t in ledger.ranked())
        seconds = max(trial.ended for trial in ledger.trials.values())
        run_id, trials = search.run.info.run_id, len(ledger.trials)
        return cls(strategy, search.header.seed, run_id, trials, seconds, results, holdout_score)

    def best_by(self, second: float = math.inf) -> float:
        return min((loss for at, loss in self.results if at <= second), default=math.inf)


@dataclass
class Comparison:
    """What `compare` gives back: a run of each strategy for each seed."""

    name: str
    metric: str
    sign: int
    runs: list[StrategyRun]
    run_id: str = ""

    def _by_strategy(self) -> dict[str, list[StrategyRun]]:
        names = dict.fromkeys(run.strategy for run in self.runs)
        return {name: [run for run in self.runs if run.strategy == name] for name in names}

    def _seconds_to_par(self, run: StrategyRun) -> float:
        """When a run reached par: the worst final score of its seed, which all strategies reach."""
        par = max(other.best_by() for other in self.runs if other.seed == run.seed)
        return next(at for at, loss in run.results if loss <= par)

    def table(self) -> list[dict[str, Any]]:
        """A row of medians over the seeds for each strategy, the best search score first."""
        rows = []
        for name, runs in self._by_strategy().items():
            finals = [self.sign * run.best_by() for run in runs]
            holdouts = [run.holdout_score for run in runs if run.holdout_score is not None]
            row: dict[str, Any] = {"strategy": name, "score": median(finals)}
            row |= {"lowest": min(finals), "highest": max(finals)}
            if holdouts:
                row["holdout_score"] = median(holdouts)
            row["trials"] = median(run.trials for run in runs)
            row["seconds"] = median(run.seconds for run in runs)
            row["seconds_to_par"] = median(self._seconds_to_par(run) for run in runs)
            rows.append(row)
        return sorted(rows, key=lambda row: self.sign * row["score"])

    def as_markdown(self) -> str:
        """The table with a caption, padded so that it also reads as plain text."""
        table = self.table()
        head = [key.replace("_", " ") for key in table[0]]
        body = [[_cell(key, value) for key, value in row.items()] for row in table]
        rule = ["-" * max(map(len, column)) for column in zip(head, *body, strict=True)]
        lines = aligned([["", *row, ""] for row in (head, rule, *body)], " | ")
        seeds = len({run.seed for run in self.runs})
        caption = (
            f"Medians of {self.metric} over {seeds} seed{'s' * (seeds > 1)}. "
            "Par is the worst final score among the strategies."
        )
        return "\n".join([*map(str.strip, lines), "", caption])

    def plot(self) -> "Figure":
        """The best score against time: the median over the seeds, in a band of their range."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        times = np.linspace(0, max(run.seconds for run in self.runs), PLOT_POINTS)
        for name, runs in self._by_strategy().items():
            scores = self.sign * np.array([[run.best_by(at) for at in times] for run in runs])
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


def _cell(column: str, value: Any) -> str:
    return format(value, "" if column == "strategy" else ".1f" if "seconds" in column else ".5g")


def log_comparison(client: MlflowClient, comparison: Comparison) -> None:
    tags = {Tag.KIND: "comparison", Tag.NOTE: comparison.as_markdown()}
    experiment = ensure_experiment(client, comparison.name)
    comparison.run_id = client.create_run(experiment, tags=tags, run_name="comparison").info.run_id
    client.log_figure(comparison.run_id, comparison.plot(), "comparison.png")
    client.log_dict(comparison.run_id, {"strategies": comparison.table()}, "comparison.json")
    client.set_terminated(comparison.run_id)
