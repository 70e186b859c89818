"""What goes into a report. Holding it needs no plotting library."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from prefect_hpo.core.text import Table
from prefect_hpo.report.holdout import Confusion, Residuals
from prefect_hpo.report.retunes import Retune
from prefect_hpo.report.standings import Standings


@dataclass
class Report:
    """All text is plain but `findings`, which are Markdown. `gaps` says which parts failed."""

    standings: Standings
    headline: str = "The search finished"
    lead: str = ""
    cautions: list[str] = field(default_factory=list)
    scores: Table | None = None
    facts: Sequence[tuple[str, str]] = ()
    findings: Mapping[str, str] = field(default_factory=dict)
    errors: Callable[[], Confusion | Residuals | None] = lambda: None
    retunes: Callable[[], list[Retune]] = list
    gaps: list[str] = field(default_factory=list)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """A failure inside costs only this part. Its message is left out, as it may quote a row."""
        try:
            yield
        except Exception as error:
            self.gaps.append(f"{name} could not be made ({type(error).__name__}).")
