"""The journal: a header, then every event of a search, one JSON object a line."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.jobs import Asked, Ended, Event, Scored, Told
from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.problem import Precedent, Problem, Resource
from prefect_hpo.core.space import Params, Space
from prefect_hpo.study.schema import SearchKind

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
    `settings` has a digest of each. `started_in` is the flow run whose retry continues the search.
    `identity_is_sure` is false if the study's earlier identity columns could not be read.
    `wear` adds up how much the table has changed since the last full search.
    """

    format: int = JOURNAL_FORMAT
    search_id: str
    name: str
    kind: SearchKind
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
    settings: dict[str, str] = {}
    settling: int | None = None
    awaits_first: bool = False
    is_held: bool = False
    wear: float = 0.0
    started_in: str | None = None
    identity_is_sure: bool = True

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


def first_line(header: Header) -> bytes:
    """A journal before its first event."""
    return header.model_dump_json().encode() + b"\n"


class Journal(AbstractContextManager["Journal"]):
    """Opens a journal to go on with it. Each event reaches the system before the search acts on it.

    `past` holds its events so far. A line that is torn or damaged is cut off with all after it,
    which leaves a state that the search was once in; `lost_lines` counts the whole lines cut.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        content = path.read_bytes()
        self.header = read_header(content)
        first, *lines, _ = content.split(b"\n")
        self.past = list(_sound_events(lines))
        self.lost_lines = len(lines) - len(self.past)
        os.truncate(path, sum(len(line) + 1 for line in (first, *lines[: len(self.past)])))
        self._file = path.open("ab", buffering=0)
        self._failure: OSError | None = None

    def __exit__(self, *error: object) -> None:
        with self._file, suppress(OSError):
            os.fsync(self._file.fileno())

    def append(self, event: Event) -> None:
        # After a line that was written in part, another would be glued to it.
        if self._failure is not None:
            raise self._failure
        line = json.dumps({"event": type(event).__name__.lower(), **asdict(event)}).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = error
            raise


def read_header(journal: bytes) -> Header:
    try:
        first = json.loads(journal.partition(b"\n")[0])
        if first["format"] <= JOURNAL_FORMAT:
            return Header.model_validate(first)
    except (ValueError, LookupError, TypeError):
        raise SearchError("The journal's first line is damaged. Start anew with `tune`.") from None
    raise SearchError(
        f"{JOURNAL_NAME} has format {first['format']}, from a newer prefect-hpo. Upgrade it."
    )


def _sound_events(lines: list[bytes]) -> Iterator[Event]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for fields in map(json.loads, lines):
            yield _EVENTS[fields.pop("event")].validate_python(fields)


def read_journal(path: Path) -> tuple[Header, list[Event]]:
    """A journal's header and events. A last line that a crash cut off never took effect."""
    content = path.read_bytes()
    header, lines = read_header(content), content.split(b"\n")[1:-1]
    events = list(_sound_events(lines))
    if len(events) < len(lines):
        raise SearchError(f"Line {len(events) + 2} of {path.name} is damaged.")
    return header, events
