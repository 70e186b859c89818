"""The tasks after the loop. `after` is the step before, and only draws the DAG's edge."""

from collections.abc import Callable

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact

from prefect_hpo.core.text import artifact_key
from prefect_hpo.engine.candidates import Candidate, Package, Recipe, Registered, Registrar
from prefect_hpo.registry.gate import Challenger
from prefect_hpo.report.review import WriteUp
from prefect_hpo.tracking.run_writer import RunWriter


@task(persist_result=False, task_run_name="refit")
def refit(recipe: Recipe, after: object) -> Candidate:
    """Turn the finished trials into a model."""
    return recipe.fit()


@task(persist_result=False, name="score holdout", task_run_name="score holdout")
def score_holdout(candidate: Candidate) -> Challenger:
    """Score the model on rows that steered nothing, and against a dummy."""
    return candidate.as_challenger()


@task(persist_result=False, task_run_name="register")
def register(registrar: Registrar, package: Package, challenger: Challenger) -> Registered:
    """Save the model, try it in a fresh process, make it a version and put it through the gate."""
    return registrar.register(package, challenger)


@task(persist_result=False, task_run_name="propose")
def propose(refine: Callable[[], object], after: object) -> object:
    """Refine the islands' optima into proposals that lie apart."""
    return refine()


@task(persist_result=False, task_run_name="report")
def report(writer: RunWriter, write_up: WriteUp, after: object, *, in_prefect: bool) -> None:
    """Log the HTML report, close the MLflow run with the summary, and show that in Prefect too."""
    summary = write_up.log(writer)
    for gap in write_up.report.gaps if write_up.report else ():
        get_run_logger().warning("%s", gap)
    if not in_prefect:
        return
    key = artifact_key(writer.header.name, "summary")
    try:
        create_markdown_artifact(summary, key, summary.partition("\n")[0])
    except Exception as error:
        get_run_logger().warning("The summary is only in MLflow (%s).", type(error).__name__)
