"""The flow that schedules run. It is `prefect_hpo.flows.retune`, so this file has another name."""

from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from prefect.runtime import deployment
from pydantic import PositiveInt

from prefect_hpo.core.errors import InputError
from prefect_hpo.deployments.schedules import FLOW_NAME
from prefect_hpo.flows.scheduled import as_flow, completed, study_source
from prefect_hpo.report.results import TuneResult
from prefect_hpo.study.loading import load_study
from prefect_hpo.study.schema import Study


def _retune(
    study: str, force: bool = False, trials: PositiveInt | None = None, timeout: str | None = None
) -> Any:
    """Read the study's data afresh, search if enough has changed, and let the gate decide.

    Args:
        study: A study file's path on the worker, or its text.
        force: Search in full, even if the study is unchanged and under 2% of its rows are new.
        trials: The most configurations to try, in place of the study's own limit.
        timeout: The longest to search, such as 90s or 10m, in place of the study's own limit.
    """
    # Prefect loads a flow in several processes, of which one runs it.
    from prefect_hpo.engine.attempts import reporting_failure
    from prefect_hpo.engine.entry import run_study
    from prefect_hpo.engine.searching import Request
    from prefect_hpo.flows.orchestrator import InThisFlow, require_threads

    request = Request(InThisFlow(), if_changed=not force, is_forced=force, unattended=True)
    with reporting_failure(_likely_name(study), request):
        require_threads()
        loaded = load_study(study_source(study), trials=trials, timeout=timeout or None)
    result = cast(TuneResult, run_study(loaded, request))
    state = "Skipped" if result.decision == "skipped" else "Completed"
    return completed(
        result.name, f"{result.decision or 'finished'}: {result.reason}", result, state
    )


def _likely_name(source: Any) -> str:
    """The study that a failure belongs to, when the study itself may be unreadable."""
    with suppress(InputError):
        return load_study(study_source(source)).name
    given = source.get("name") if isinstance(source, dict) else Path(str(source)).stem
    with suppress(InputError):
        stand_in = {"name": deployment.get_name() or given, "data": {"source": "", "target": ""}}
        return Study.parse(stand_in, "").name
    return "study"


retune = as_flow(_retune, FLOW_NAME)
