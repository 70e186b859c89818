"""Prefect flows: `retune`, `check`, `outcome`, and one for each strategy, such as `asha`."""

from typing import Any

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()


def __getattr__(name: str) -> Any:
    if name == "retune":
        from prefect_hpo.flows.retuning import retune

        return retune
    if name == "check":
        from prefect_hpo.flows.checking import check

        return check
    if name == "outcome":
        from prefect_hpo.flows.strategies import outcome

        return outcome
    from prefect_hpo.hpo_strategies.catalog import catalog

    if name not in catalog():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from prefect_hpo.flows.strategies import strategy_flow

    return strategy_flow(name)
