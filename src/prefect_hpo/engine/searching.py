"""One search: the loop, then whatever its kind does with the winner, then the report."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cache, partial

from prefect_hpo.core.errors import SearchError, TrialsFailedError
from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.tags import Tag
from prefect_hpo.engine import dead_runs, search_folder
from prefect_hpo.engine.kinds.kind import Searched
from prefect_hpo.engine.orchestrator import Orchestrator
from prefect_hpo.engine.plan import Plan
from prefect_hpo.engine.planning import kind_of
from prefect_hpo.engine.spares import Spares
from prefect_hpo.engine.unfinished import EarlierSearch
from prefect_hpo.hpo_strategies.catalog import needs_of
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.report.progress import Progress
from prefect_hpo.report.results import SearchResult
from prefect_hpo.report.review import unfinished
from prefect_hpo.tracking.journal import Journal
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.store import Client, connect, is_outage, patiently, public_uri
from prefect_hpo.workers.pool import Pool


@dataclass(frozen=True)
class Request:
    """How a study is to be run, and what its caller has made ready.

    With `if_changed`, a search that would find nothing new is skipped; one that `is_forced` is not
    even short. If `unattended`, a failure gets an MLflow run even before a search begins. An
    `inner` search is one of several that make up a larger job, and so is neither locked nor
    announced. `plan` may continue an `earlier` search. `on_begun` is called once the search can be
    resumed.
    """

    orchestrator: Orchestrator
    shows_progress: bool = False
    if_changed: bool = False
    unattended: bool = False
    is_forced: bool = False
    inner: bool = False
    plan: Plan | None = None
    earlier: EarlierSearch | None = None
    spares: Spares = field(default_factory=Spares)
    on_begun: Callable[[], None] = lambda: None
    client: Callable[[], Client] = field(default_factory=lambda: cache(connect))

    @property
    def is_scheduled(self) -> bool:
        return self.unattended or self.if_changed


@dataclass
class Session:
    """A search whose files and workers are ready. It `is_hopeless` once no trial can win."""

    plan: Plan
    request: Request
    folder: search_folder.SearchFolder
    pool: Pool
    fresh: FreshProcess | None
    began: float
    is_hopeless: bool = False

    def __post_init__(self) -> None:
        self.title, self.study = self.plan.title, self.folder.name
        self.search_id = self.folder.search_id
        self._orchestrator, self._client = self.request.orchestrator, self.request.client()

    def note_flow_run(self) -> search_folder.FlowRun | None:
        folder, flow_run = self.folder, self._orchestrator.flow_run()
        if flow_run is not None:
            folder.note(flow_runs={**folder.record.flow_runs, flow_run.id: flow_run.attempt})
        return flow_run

    def run(self) -> SearchResult:
        folder, pool, client = self.folder, self.pool, self._client
        tags = {Tag.HOLDER: folder.record.holder}
        if flow_run := self.note_flow_run():
            tags |= {Tag.FLOW_RUN: flow_run.id, Tag.FLOW_RUN_COUNT: str(flow_run.attempt)}
        dead_runs.close_flow_runs_in(folder, self._orchestrator.close_flow_run)
        dead_runs.close_dead_flow_runs(folder.name, self._orchestrator.close_flow_run)
        pool.wait_until_ready()
        with Journal(folder.journal) as journal:
            search = self._replayed(journal)
            if client.seems_down:
                self._warn(f"MLflow at {public_uri(client)} does not answer. Searching on.")
            run: Callable[..., None] = copy_context().run
            writer = RunWriter(client, journal, search.ledger, tags, partial(run, self._on_open))
            try:
                with search_folder.wording_a_full_disk(folder):
                    return self._finish(self._loop(search, writer))
            except BaseException as error:
                # A flow is left only once its running tasks end, and they wait for workers.
                pool.close()
                status = "FAILED" if isinstance(error, Exception) else "KILLED"
                summary = unfinished(error, self._orchestrator.flow_run_url())
                hopeless = {Tag.NO_WINNER: "true"} if self.is_hopeless else {}
                writer.give_up(status, summary, hopeless)
                raise

    def _replayed(self, journal: Journal) -> Search:
        plan, pool = self.plan, self.pool
        search = Search(plan.new_strategy(), plan.limits, time.monotonic, journal.append)
        if journal.lost_lines:
            line = len(journal.past) + 2
            self._warn(f"Line {line} of the journal is damaged, so the search goes on from there.")
        search.replay(journal.past)
        journal.past = []
        pool.free(search.free_checkpoints())
        if needs_of(plan.study.strategy).checkpoints and search.ledger.end_reason is None:
            _restore_checkpoints(pool, search.ledger, search.held_checkpoints())
        return search

    def _on_open(self, run_id: str) -> None:
        """Tidy up once the search has its MLflow run, on the writer's thread."""
        folder, earlier = self.folder, self.request.earlier
        folder.note(run_id=run_id, tracking_uri=public_uri(self._client), taken_from=None)
        close = self._orchestrator.close_flow_run
        with suppress(Exception):
            if earlier and earlier.run and not earlier.is_here:
                dead_runs.close_flow_run_of(earlier.run.data.tags, close)
            dead_runs.close_dead_runs(self._client, folder.name, close)

    def _loop(self, search: Search, writer: RunWriter) -> Searched:
        orchestrator = self._orchestrator
        with (
            Progress(search, writer.header, shown=self.request.shows_progress),
            orchestrator.showing(search, writer.header),
        ):
            last_round = orchestrator.steps.loop(search, self.pool)
            search.end()
        self.pool.free(search.held_checkpoints())
        self.is_hopeless = not search.ledger.ranked()
        require_a_winner(self.plan, search.ledger)
        return Searched(
            plan=self.plan,
            steps=orchestrator.steps,
            folder=self.folder,
            pool=self.pool,
            fresh=self.fresh,
            writer=writer,
            findings=search.strategy.findings(),
            last_round=last_round,
            began=self.began,
            flow_run_url=orchestrator.flow_run_url(),
        )

    def _finish(self, searched: Searched) -> SearchResult:
        """The closing steps, repeated after a failed call, and by `resume` after a kill."""
        plan, writer, folder = searched.plan, searched.writer, searched.folder

        def finish() -> SearchResult:
            result, write_up, last_step = kind_of(plan.study).finish(plan, searched)
            writer.name_winner(result.best_trial, result.best_params)
            for rank, each in enumerate(result.alternatives, 1):
                writer.tag_trial(each["trial"], Tag.ALTERNATIVE, str(rank))
            with plan.study.code.running():
                searched.steps.report(writer, write_up, last_step)
            return result

        try:
            return patiently(finish, lambda: writer.trials.written)
        except Exception as error:
            if not is_outage(error) or "or disk is full" in str(error):
                raise
            writer.client.note_state(is_up=False)
            kept = f", and the model is kept in {folder.model}" if folder.model.exists() else ""
            resume = search_folder.resume_command(folder.name)
            raise SearchError(
                f"MLflow at {writer.tracking_uri} cannot be written to. Every trial is "
                f"saved{kept}. Once MLflow is back, run: {resume}"
            ) from None

    def _warn(self, warning: str) -> None:
        self._orchestrator.warn(warning)
        if self.request.shows_progress:
            print(warning, file=sys.stderr)


def _restore_checkpoints(pool: Pool, ledger: Ledger, held: list[int]) -> None:
    """Train the missing checkpoints again, by the same steps.

    Weights that passed through other parameters can be made in no other way. Any other job that
    finds no checkpoint trains from the start.
    """
    missing: set[int] = set()
    at: int | None
    for at in held:
        while at is not None and at not in missing and not pool.has_checkpoint(at):
            missing.add(at)
            at = ledger.jobs[at].parent
    for number in sorted(missing):
        pool.fit(ledger.jobs[number], lambda seconds: None)
    pool.free(missing.difference(held))


def require_a_winner(plan: Plan, ledger: Ledger) -> None:
    """Raise a `SearchError` that says why no trial can win, unless one can."""
    if ledger.ranked():
        return
    if ledger.leader is not None:
        measures = ledger.result_of(ledger.leader).measures
        nearest = ", ".join(f"{n} {measures[n]:.3g}" for n in ledger.problem.constraints)
        raise SearchError(
            f"No trial met the constraints; the nearest had {nearest}. Loosen them, or widen the "
            "space toward smaller models."
        )
    errors = [trial.error for trial in ledger.trials.values() if trial.error]
    if not errors:
        raise SearchError("No trial finished in time. Raise the timeout, or use a quicker model.")
    cause, _ = Counter(error.partition("\n\n")[0] for error in errors).most_common(1)[0]
    which = "Every trial" if len(errors) == len(ledger.trials) else "No trial finished, and some"
    message = f"{which} failed ({len(errors)} in all). The commonest cause:\n{cause}"
    failure = TrialsFailedError(message)
    own_params, full = plan.work.own_params, ledger.problem.resource.high
    failure.failed = [(own_params(t.params, full), t.error) for t in ledger.closed if t.error]
    raise failure
