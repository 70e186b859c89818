"""The flow that schedules run. It is `prefect_hpo.flows.retune`, so this file has another name."""

from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from prefect import flow
from prefect.runtime import deployment
from prefect.states import Completed
from pydantic import PositiveInt

from prefect_hpo.core.errors import InputError
from prefect_hpo.deployments.schedules import FLOW_NAME
from prefect_hpo.report.results import TuneResult
from prefect_hpo.study.loading import is_study_file, load_study, parse_settings
from prefect_hpo.study.schema import Study


def _retune(
    study: str, force: bool = False, trials: PositiveInt | None = None, timeout: str | None = None
) -> Any:
    """Read the study's data afresh, search if enough has changed, and let the gate decide.

    Args:
        study: A study file's path on the worker, or its text.
        force: Search even if the study is unchanged and under 2% of its rows are new.
        trials: The most configurations to try, in place of the study's own limit.
        timeout: The longest to search, such as 90s or 10m, in place of the study's own limit.
    """
    # Prefect loads a flow in several processes, of which one runs it.
    from prefect_hpo.engine.entry import reporting_failure, run_study
    from prefect_hpo.engine.searching import Request
    from prefect_hpo.flows.orchestrator import InThisFlow, require_threads

    request = Request(InThisFlow(), if_changed=not force, unattended=True)
    with reporting_failure(_likely_name(study), request):
        require_threads()
        loaded = load_study(_source(study), trials=trials, timeout=timeout or None)
    return _final_state(cast(TuneResult, run_study(loaded, request)))


def _source(study: Any) -> Any:
    """A path as it is, or text as settings. Prefect's form can edit text, but no free-form dict."""
    if not isinstance(study, str) or (is_study_file(study) and "\n" not in study):
        return study
    return parse_settings(study, "`study`, unless it is the path of a .yaml file,")


def _likely_name(source: Any) -> str:
    """The study that a failure belongs to, when the study itself may be unreadable."""
    with suppress(InputError):
        return load_study(_source(source)).name
    given = source.get("name") if isinstance(source, dict) else Path(str(source)).stem
    with suppress(InputError):
        stand_in = {"name": deployment.get_name() or given, "data": {"source": "", "target": ""}}
        return Study.parse(stand_in, "").name
    return "study"


def _final_state(result: TuneResult) -> Any:
    message = f"{result.decision or 'finished'}: {result.reason}"
    if deployment.get_id():
        print(f"{result.name}: {message}", flush=True)
    name = "Skipped" if result.decision == "skipped" else "Completed"
    return Completed(name=name, message=message, data=result)


# These make `prefect_hpo.flows.retune` the flow's entry point in a deployment.
_retune.__name__ = _retune.__qualname__ = "retune"
_retune.__module__ = "prefect_hpo.flows"
retune = flow(
    name=FLOW_NAME,
    description=str(_retune.__doc__).partition("\n")[0],
    persist_result=False,
    validate_parameters=False,
)(_retune)
