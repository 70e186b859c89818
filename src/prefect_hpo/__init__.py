"""Hyperparameter tuning as a dependable production job, on Prefect and MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefect_hpo.api import (
        check,
        compare,
        load,
        minimize,
        outcome,
        promote,
        resume,
        rollback,
        tune,
    )
    from prefect_hpo.core.errors import InputError, SearchError
    from prefect_hpo.deployments.status import status
    from prefect_hpo.flows.strategies import tune_with
    from prefect_hpo.report.check_result import CheckResult
    from prefect_hpo.report.results import MinimizeResult, OutcomeResult, TuneResult
    from prefect_hpo.search_cv import FlowSearchCV
    from prefect_hpo.study.schema import Bilevel, Study

__all__ = [
    "Bilevel",
    "CheckResult",
    "FlowSearchCV",
    "InputError",
    "MinimizeResult",
    "OutcomeResult",
    "SearchError",
    "Study",
    "TuneResult",
    "check",
    "compare",
    "load",
    "minimize",
    "outcome",
    "promote",
    "resume",
    "rollback",
    "status",
    "tune",
    "tune_with",
]

# Prefect imports this package at every start, so each name is imported when it is first used.
_NOT_IN_API = {
    "CheckResult": "report.check_result",
    "FlowSearchCV": "search_cv",
    "InputError": "core.errors",
    "SearchError": "core.errors",
    "status": "deployments.status",
    "tune_with": "flows.strategies",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_NOT_IN_API.get(name, 'api')}"), name)
