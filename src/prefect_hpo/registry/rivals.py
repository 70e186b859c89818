"""Another model's holdout score beside the challenger's, on the same rows and resamples."""

from typing import TypedDict

from prefect_hpo.registry.bootstrap import Estimate


class Rival(TypedDict):
    """`lead` is the challenger's score less the rival's. Intervals are at 95%."""

    name: str
    rows: int
    score: float
    interval: tuple[float, float] | None
    lead: float
    lead_interval: tuple[float, float] | None


def rival(name: str, rows: int, ours: Estimate, theirs: Estimate) -> Rival:
    lead = ours - theirs
    return Rival(
        name=name,
        rows=rows,
        score=theirs.value,
        interval=theirs.interval(),
        lead=lead.value,
        lead_interval=lead.interval(),
    )
