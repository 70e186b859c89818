"""Hyperparameter tuning as a dependable production job, on Prefect and MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefect_hpo.flows.aliases import promote, rollback
    from prefect_hpo.flows.api import minimize, outcome, tune
    from prefect_hpo.flows.comparison import compare
    from prefect_hpo.flows.outcomes.outcome_result import OutcomeResult
    from prefect_hpo.flows.recovery.resuming import resume
    from prefect_hpo.flows.results import MinimizeResult, TuneResult
    from prefect_hpo.flows.scheduling.standing import status
    from prefect_hpo.flows.search_cv import FlowSearchCV
    from prefect_hpo.flows.strategy_flows import tune_with
    from prefect_hpo.study.bilevel import Bilevel
    from prefect_hpo.study.errors import InputError, SearchError
    from prefect_hpo.study.schema import Study

__all__ = [
    "Bilevel",
    "FlowSearchCV",
    "InputError",
    "MinimizeResult",
    "OutcomeResult",
    "SearchError",
    "Study",
    "TuneResult",
    "compare",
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
_MODULES = {
    "Bilevel": "study.bilevel",
    "FlowSearchCV": "flows.search_cv",
    "InputError": "study.errors",
    "MinimizeResult": "flows.results",
    "OutcomeResult": "flows.outcomes.outcome_result",
    "SearchError": "study.errors",
    "Study": "study.schema",
    "TuneResult": "flows.results",
    "compare": "flows.comparison",
    "minimize": "flows.api",
    "outcome": "flows.api",
    "promote": "flows.aliases",
    "resume": "flows.recovery.resuming",
    "rollback": "flows.aliases",
    "status": "flows.scheduling.standing",
    "tune": "flows.api",
    "tune_with": "flows.strategy_flows",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
