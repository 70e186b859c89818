"""Configurations as a Markdown table."""

import re
from collections.abc import Mapping, Sequence

from prefect_hpo.study.space import Params, Space


def params_table(space: Space, rows: Sequence[tuple[Mapping[str, object], Params]]) -> str:
    """A line for each configuration, after the leading columns that come with it."""
    lines: list[list[object]] = [[*rows[0][0], *space.free]]
    lines += [[*lead.values(), *(params.get(n, "") for n in space.free)] for lead, params in rows]
    text = ["| " + " | ".join(map(_cell, line)) + " |" for line in lines]
    return "\n".join([text[0], "|" + "---|" * len(lines[0]), *text[1:]])


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return re.sub(r"([\\`*_\[\]<>|&~!$])", r"\\\1", " ".join(str(value).split()))
