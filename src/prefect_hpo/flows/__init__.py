"""Prefect flows. Each strategy's flow has its name: `from prefect_hpo.flows import asha`."""

from typing import Any

from prefect_hpo.study.home import quieten_libraries

quieten_libraries()


def __getattr__(name: str) -> Any:
    from prefect_hpo.hpo_strategies.catalog import catalog

    if name not in catalog():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from prefect_hpo.flows.strategy_flows import strategy_flow

    return strategy_flow(name)
