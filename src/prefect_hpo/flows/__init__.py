"""Prefect flows: `retune`, `outcome`, and one for each strategy, as in `prefect_hpo.flows.asha`."""

from typing import Any

from prefect_hpo.study.home import quieten_libraries

quieten_libraries()


def __getattr__(name: str) -> Any:
    if name == "retune":
        from prefect_hpo.flows.scheduling.retuning import retune

        return retune
    if name == "outcome":
        from prefect_hpo.flows.outcomes.outcome_flow import outcome

        return outcome
    from prefect_hpo.hpo_strategies.catalog import catalog

    if name not in catalog():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from prefect_hpo.flows.strategy_flows import strategy_flow

    return strategy_flow(name)
