"""The study's searches over time, from their parent runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Run

from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking.history import finished_runs
from prefect_hpo.tracking.journal import Header

MOST_SEARCHES = 40


@dataclass(frozen=True)
class Retune:
    """`score` is the holdout's, or with no holdout, the search's own."""

    started: float
    score: float
    interval: tuple[float, float] | None = None
    champion_score: float | None = None
    decision: str | None = None

    @classmethod
    def of(
        cls, started: float, metrics: Mapping[str, float], decision: str | None
    ) -> "Retune | None":
        scores = [metrics[k] for k in ("holdout_score", "cv_score", "best_value") if k in metrics]
        if not scores:
            return None
        ends = [metrics[key] for key in ("holdout_low", "holdout_high") if key in metrics]
        interval = (ends[0], ends[1]) if ends else None
        return cls(started, scores[0], interval, metrics.get("champion_score"), decision)


def retunes(client: MlflowClient, header: Header, run_id: str) -> list[Retune]:
    """Oldest first, ending with this search. Scores by another metric would not compare."""
    runs = finished_runs(client, header.name, header.kind, MOST_SEARCHES - 1)
    runs = [run for run in runs[::-1] if run.info.run_id != run_id]
    found = (
        Retune.of(run.info.start_time / 1000, run.data.metrics, run.data.tags.get(Tag.DECISION))
        for run in ([*runs, client.get_run(run_id)] if runs else [])
        if run.data.params.get("metric") == header.metric
    )
    return [each for each in found if each is not None]


def latest_search(client: MlflowClient) -> Run | None:
    """The parent run of the newest search of any study."""
    experiments = [each.experiment_id for each in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.`{Tag.FORMAT}` != ''", max_results=1)
    return runs[0] if runs else None
