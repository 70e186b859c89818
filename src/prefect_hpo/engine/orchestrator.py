"""What the engine asks of whatever runs it. `prefect_hpo.flows` answers with Prefect."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from prefect_hpo.engine.candidates import Candidate, Package, Recipe, Registered, Registrar
from prefect_hpo.engine.search_folder import FlowRun
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.registry.gate import Challenger
from prefect_hpo.registry.watching import Health
from prefect_hpo.report.results import SearchResult, TuneResult
from prefect_hpo.report.review import WriteUp
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.workers.pool import Pool

Loop = Callable[[Search, Pool], object]


@dataclass(frozen=True)
class Steps:
    """The steps of a search, in their order. A last `object` is the step before, for the DAG."""

    loop: Loop
    refit: Callable[[Recipe, object], Any]
    score_holdout: Callable[[Candidate], Challenger]
    register: Callable[[Registrar, Package, Challenger], Registered]
    propose: Callable[[Callable[[], Any], object], Any]
    report: Callable[[RunWriter, WriteUp, object], None]


class ReadySearch(Protocol):
    """A search whose workers have started. `title` is its strategy, or else its kind."""

    title: str
    study: str
    search_id: str

    def note_flow_run(self) -> FlowRun | None:
        """Remember the flow run, so that it can be closed if this process is killed."""

    def run(self) -> SearchResult: ...


class Orchestrator(Protocol):
    """Runs a search's steps, and shows them to people. It `is_lost` once it stops answering."""

    steps: Steps
    is_lost: bool

    def run_search(self, search: ReadySearch) -> SearchResult:
        """Call `search.run` where its steps can run."""

    def run_nested(self, searches: Callable[["Orchestrator"], list[float]]) -> list[float]:
        """Call `searches` with the orchestrator for a nested cross-validation's inner searches."""

    def flow_run(self) -> FlowRun | None: ...

    def flow_run_url(self) -> str | None: ...

    def close_flow_run(self, run: FlowRun, finished: bool) -> bool:
        """Close a flow run that a dead search left open, and say whether that is settled."""

    def secret(self, name: str) -> str:
        """The value of `${secret:name}`."""

    def showing(self, search: Search, header: Header) -> AbstractContextManager[object]: ...

    def warn(self, text: str) -> None: ...

    def announce(self, result: TuneResult) -> None: ...

    def announce_health(self, name: str, health: Health, restored: int | None) -> None:
        """Say that a champion is degraded, and which version was `restored` in its place."""

    def announce_failure(self, name: str, reason: str, *, has_searched: bool) -> None: ...
