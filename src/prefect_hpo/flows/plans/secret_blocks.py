"""Gives `${secret:name}` the value of a Prefect Secret block."""

from typing import Any

from prefect_hpo.flows.servers.prefect_server import wait_for_api
from prefect_hpo.study.errors import InputError


def load_secret(name: str) -> str:
    from prefect.blocks.system import Secret

    wait_for_api()
    try:
        block: Any = Secret.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise InputError(
            f"There is no Secret block named {name!r}. Create it under Blocks in Prefect's pages "
            "(`prefect-hpo ui`), or use an environment variable, as ${NAME}."
        ) from None
    # `get` would parse the text as JSON, and turn the password 1e3 into 1000.0.
    return str(block.value.get_secret_value())
