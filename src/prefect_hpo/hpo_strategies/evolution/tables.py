"""Configurations as a Markdown table."""

from collections.abc import Mapping, Sequence

from prefect_hpo.core.space import Params, Space
from prefect_hpo.core.text import Table


def params_table(space: Space, rows: Sequence[tuple[Mapping[str, object], Params]]) -> str:
    """A line for each configuration, after the leading columns that come with it."""
    lines = [[*lead.values(), *(params.get(n, "") for n in space.free)] for lead, params in rows]
    cells = [[f"{v:.5g}" if isinstance(v, float) else str(v) for v in line] for line in lines]
    return Table([*rows[0][0], *space.free], cells).as_markdown()
