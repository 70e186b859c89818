"""What a check of the champion gives back."""

import json
from dataclasses import dataclass, replace

from prefect_hpo.registry.watching import Health
from prefect_hpo.report.results import TuneResult
from prefect_hpo.report.summary import aligned, as_text


@dataclass(frozen=True, kw_only=True)
class CheckResult(Health):
    """What `check` gives back: the champion's health, and any rollback or `retune` that followed.

    `state` is `sound`, `degraded`, `cannot_serve`, or `unknown` if there are too few new rows.
    """

    name: str
    restored_version: int | None
    run_id: str
    run_url: str | None
    tracking_uri: str
    retune: TuneResult | None = None

    def followed_by(self, retune: TuneResult) -> "CheckResult":
        return replace(self, retune=retune)

    def to_json(self) -> str:
        retune = json.loads(self.retune.to_json()) if self.retune else None
        return json.dumps({**vars(self), "degraded": self.degraded, "retune": retune})

    def as_text(self) -> str:
        rows = [("Champion", f"version {self.version}"), ("State", self.state.replace("_", " "))]
        lines = aligned([*rows, ("Why", self.reason)])
        return "\n".join([*lines, *(["", as_text(self.retune)] if self.retune else [])])
