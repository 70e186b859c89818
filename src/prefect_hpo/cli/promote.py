"""prefect-hpo promote"""

from typing import Annotated

from typer import Argument

from prefect_hpo.cli import options


def promote(
    name: options.Name,
    version: Annotated[str, Argument(metavar="VERSION", help="A number, or `challenger`.")],
) -> None:
    """Make a version the champion, whatever the gate said, and end any pin."""
    from prefect_hpo import api

    print(f"Version {api.promote(name, version)} is the champion of {name}.")
