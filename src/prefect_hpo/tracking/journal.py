"""The journal: a header, then every event of a search, one JSON object a line."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, TypeAdapter

from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.jobs import Asked, Ended, Event, Scored, Told
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.study.problem import Precedent, Problem, Resource
from prefect_hpo.study.space import Params, Space

JOURNAL_FORMAT = 1
JOURNAL_NAME = "journal.jsonl"
_EVENTS: dict[str, TypeAdapter[Any]] = {
    kind.__name__.lower(): TypeAdapter(kind) for kind in (Asked, Scored, Told, Ended)
}


class DataRecord(BaseModel):
    """The table that a search ran on. `source` is free of credentials."""

    source: str
    target: str
    task: str
    rows: int
    holdout_rows: int
    fingerprint: str
    identity_columns: list[str]


class Header(BaseModel):
    """What a search started from. A score is `sign` times a loss.

    `count_parameter` names the estimator's iteration count where that is the resource.
    """

    format: int = JOURNAL_FORMAT
    search_id: str
    name: str
    kind: Literal["table", "function"]
    started: float
    strategy: dict[str, Any]
    metric: str
    sign: int
    seed: int
    trials: int | None
    workers: int
    folds: int
    resource: Resource
    objectives: list[str]
    constraints: dict[str, float]
    starts: list[Params]
    precedents: list[Precedent]
    models: list[str] = []
    count_parameter: str | None = None
    data: DataRecord | None = None
    versions: dict[str, str] = {}
    study_digest: str | None = None

    def ledger(self, events: list[Event]) -> Ledger:
        """The trials that the events amount to. Reading them back needs no space."""
        problem = Problem(
            Space({}),
            resource=self.resource,
            folds=self.folds,
            objectives=tuple(self.objectives),
            constraints=self.constraints,
        )
        ledger = Ledger(problem)
        for event in events:
            ledger.apply(event)
        return ledger


class Journal:
    """Each event reaches the operating system before the search acts on it."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self._file = path.open("x", encoding="utf-8", buffering=1)
        self._file.write(header.model_dump_json() + "\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def append(self, event: Event) -> None:
        self._file.write(
            json.dumps({"event": type(event).__name__.lower(), **asdict(event)}) + "\n"
        )


def read_journal(path: Path) -> tuple[Header, list[Event]]:
    """A last line without its line end was cut off by a crash, and never took effect."""
    first, *lines = map(json.loads, path.read_bytes().split(b"\n")[:-1])
    if first["format"] > JOURNAL_FORMAT:
        raise SearchError(
            f"{path.name} has format {first['format']}, from a newer prefect-hpo. Upgrade it."
        )
    events = [_EVENTS[line.pop("event")].validate_python(line) for line in lines]
    return Header.model_validate(first), events
