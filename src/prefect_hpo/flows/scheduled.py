"""What the flows that schedules run have in common."""

from collections.abc import Callable
from typing import Any

from prefect import Flow, flow
from prefect.runtime import deployment
from prefect.states import Completed

from prefect_hpo.study.loading import is_study_file, parse_settings


def study_source(study: Any) -> Any:
    """A path as it is, or text as settings. Prefect's form can edit text, but no free-form dict."""
    if not isinstance(study, str) or (is_study_file(study) and "\n" not in study):
        return study
    return parse_settings(study, "`study`, unless it is the path of a .yaml file,")


def completed(study: str, message: str, result: object, name: str = "Completed") -> Any:
    """A flow run's final state, which a served run also prints."""
    if deployment.get_id():
        print(f"{study}: {message}", flush=True)
    return Completed(name=name, message=message, data=result)


def as_flow(function: Callable[..., Any], flow_name: str) -> Flow[..., Any]:
    """The flow whose entry point in a deployment is `prefect_hpo.flows.<the function's name>`."""
    function.__name__ = function.__qualname__ = function.__name__.lstrip("_")
    function.__module__ = "prefect_hpo.flows"
    description = str(function.__doc__).partition("\n")[0]
    return flow(
        name=flow_name, description=description, persist_result=False, validate_parameters=False
    )(function)
