"""A study's runs in MLflow: its searches, and the runs that ended before one began."""

from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.entities import Run

from prefect_hpo.study.schema import Study
from prefect_hpo.tracking.store import ensure_experiment, find_experiment
from prefect_hpo.tracking.trial_runs import as_tags

SCHEDULE_TAG = "hpo.schedule"


def schedule_tag(study: Study) -> dict[str, str]:
    """Lets `status` tell that a run is overdue even when Prefect is what stopped."""
    return {SCHEDULE_TAG: study.schedule.model_dump_json()} if study.schedule else {}


def recent_attempts(client: MlflowClient, name: str, most: int) -> list[Run]:
    """Newest first. Trials have no `hpo.kind`, so the filter leaves them out."""
    if (experiment := find_experiment(client, name)) is None:
        return []
    where = "tags.`hpo.kind` != 'function' and tags.`hpo.kind` != 'outcome'"
    return list(client.search_runs([experiment.experiment_id], where, max_results=most))


def record_attempt(
    client: MlflowClient, name: str, title: str, status: str, tags: Mapping[str, object]
) -> str:
    """A run without trials. History passes over it, since its kind is not `table`."""
    text = {tag.key: tag.value for tag in as_tags({"hpo.kind": "check", **tags})}
    run = client.create_run(ensure_experiment(client, name), tags=text, run_name=title)
    client.set_terminated(run.info.run_id, status)
    return str(run.info.run_id)
