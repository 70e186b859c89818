"""What an outcome search gives back, as data and as a table."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from prefect_hpo.core.text import Table, counted, shorten
from prefect_hpo.report.results import SearchResult

if TYPE_CHECKING:
    import pandas as pd

LONGEST_CELL = 24
TABLE_NAME, PICTURE_NAME = "proposals.csv", "proposals.png"


@dataclass(kw_only=True)
class OutcomeResult(SearchResult):
    """A proposal has `inputs`, `value`, `penalty`, `strangeness` and `nearest`, a real row.

    That has its `row` number, `inputs`, `value` and recorded `target`. `best_real` has the same
    keys, for the best real row within the bounds and constraints once the frozen values are put in.
    """

    model: str
    version: int
    aim: str
    proposals: list[dict[str, Any]]
    best_real: dict[str, Any] | None
    evaluations: int
    notes: list[str] = field(default_factory=list)

    def table(self) -> "pd.DataFrame":
        """Each proposal's line, and then its nearest real row's."""
        import pandas as pd

        lines = []
        for rank, proposal in enumerate(self.proposals, 1):
            for kind, each in (("proposal", proposal), ("nearest real row", proposal["nearest"])):
                figures = {f"({key})": each.get(key) for key in ("row", "value", "target")}
                lines.append({"(rank)": rank, "(kind)": kind, **figures, **each["inputs"]})
        return pd.DataFrame(lines, columns=list(lines[1]), dtype=object)

    def side_by_side(self) -> Table:
        """A line for each feature, with the nearest real row's value in brackets."""

        def cell(proposed: object, real: object) -> str:
            return f"{_shown(proposed)} ({_shown(real)})"

        proposals = self.proposals
        rows = [["Value", *(cell(each["value"], each["nearest"]["value"]) for each in proposals)]]
        for name in proposals[0]["inputs"]:
            cells = (cell(p["inputs"][name], p["nearest"]["inputs"][name]) for p in proposals)
            rows.append([_shown(name), *cells])
        heads = (f"{rank} (row {p['nearest']['row']})" for rank, p in enumerate(proposals, 1))
        return Table(["Proposal (nearest real)", *heads], rows)

    def facts(self) -> list[tuple[str, str]]:
        islands = counted(self.trials["complete"], "island")
        cut = "; time ran out" if self.stopped_by == "timeout" else ""
        rows = [
            ("Aim", f"{self.aim}, by version {self.version} of {self.model}"),
            ("Search", f"{self.evaluations:,} evaluations on {islands}{cut}"),
        ]
        if self.best_real is not None:
            rows.append(("Best real row", "{value:.5g}, in row {row}".format(**self.best_real)))
        return rows + [("Note", note) for note in self.notes]

    def aligned(self) -> str:
        table = self.side_by_side()
        lines = [table.columns, *table.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return "missing" if value is None else shorten(str(value), LONGEST_CELL)
