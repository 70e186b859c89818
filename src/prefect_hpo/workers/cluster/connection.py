"""Reaches an existing Dask scheduler."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from prefect_hpo.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10.0


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise InputError("`cluster` needs Dask: pip install 'prefect-hpo[dask]'")


def connect(address: str) -> "Client":
    require_dask()
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="prefect-hpo")
    except Exception as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({type(error).__name__}: {error}). Start it, "
            "correct the address, or remove `cluster` to fit on this machine."
        ) from None


def thread_count(address: str) -> int:
    """How many fits the cluster could run at once, as of now."""
    with connect(address) as client:
        return sum(client.nthreads().values())
