"""Finds a study's earlier searches, here and in MLflow, and makes the plan that continues one."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mlflow import MlflowClient
from mlflow.entities import Run
from prefect import get_run_logger
from prefect.context import FlowRunContext

from prefect_hpo.flows.recovery.sameness import difference, digest
from prefect_hpo.flows.recovery.search_folder import SearchFolder, unsettled_folders
from prefect_hpo.study.errors import InputError
from prefect_hpo.tracking import parents
from prefect_hpo.tracking.journal import Header, read_header
from prefect_hpo.tracking.outages import unless_down
from prefect_hpo.tracking.parents import HOLDER_TAG, HOPELESS_TAG, SEARCH_TAG, STARTED_IN_TAG
from prefect_hpo.training.snapshot import load_snapshot

if TYPE_CHECKING:
    from prefect_hpo.flows.plans.plan import Plan


@dataclass
class EarlierSearch:
    """`run` is its parent run, if MLflow answered and has one."""

    client: MlflowClient
    folder: SearchFolder
    run: Run | None

    @cached_property
    def is_here(self) -> bool:
        """Whether this machine has its snapshot, and no other has taken it further."""
        record = self.folder.record
        holder = self.run.data.tags[HOLDER_TAG] if self.run else record.holder
        return self.folder.is_resumable and holder in (record.holder, record.taken_from)

    @property
    def is_alive(self) -> bool:
        if self.folder.is_alive:
            return True
        return not self.is_here and self.run is not None and parents.has_heartbeat(self.run)

    @property
    def has_finished(self) -> bool:
        return not self.is_here and self.run is not None and self.run.info.status == "FINISHED"

    @property
    def is_hopeless(self) -> bool:
        return self.run is not None and HOPELESS_TAG in self.run.data.tags

    @cached_property
    def journal_copy(self) -> bytes | None:
        return parents.download_journal(self.client, self.run) if self.run else None

    @cached_property
    def header(self) -> Header | None:
        journal = self.folder.journal.read_bytes() if self.is_here else self.journal_copy
        return read_header(journal) if journal else None

    @property
    def began(self) -> float:
        return float(self.run.info.start_time / 1000) if self.run else self.folder.record.began

    @property
    def ids(self) -> set[str | None]:
        """All that a person may know it by."""
        record, run = self.folder.record, self.run
        in_mlflow = [run.info.run_id, run.data.tags.get("hpo.flow_run_id")] if run else []
        return {self.folder.search_id, record.run_id, *record.flow_runs, *in_mlflow}

    @property
    def started_in(self) -> str | None:
        if self.run is not None:
            return self.run.data.tags.get(STARTED_IN_TAG)
        return self.header.started_in if self.header else None

    def why_not(self, plan: "Plan") -> str | None:
        """Why a plan made afresh from the study cannot continue this search."""
        if self.header is None:
            return "it stopped before MLflow had a copy of its journal"
        return difference(self.header, plan.header(), same_folds=not self.is_here)

    def plan_from_snapshot(self) -> "Plan":
        plan: Plan
        parts = load_snapshot(self.folder.snapshot)
        try:
            _, code, plan = parts
        except Exception as error:
            raise InputError(
                f"The search's snapshot does not load ({type(error).__name__}: {error}). Resume "
                "with the packages and modules that began it, or start anew with `tune`."
            ) from None
        for file, then in code.items():
            if file.exists() and digest(file.read_bytes()) != then:
                raise InputError(
                    f"{file} has changed since the search began, so earlier and later trials "
                    "would not compare. Restore it, or start anew with `tune`."
                )
        return self._continued_by(plan)

    def plan_like(self, plan: "Plan") -> "Plan":
        """Call once `why_not` has found nothing."""
        if not self.is_here:
            return self._continued_by(plan)
        saved = self.plan_from_snapshot()
        # Raising it is the remedy for a final fit that ran out of memory.
        saved.study = saved.study.model_copy(update={"worker_memory": plan.study.worker_memory})
        return saved

    def _continued_by(self, plan: "Plan") -> "Plan":
        assert self.header is not None
        plan.continue_from(self.header)
        plan.earlier = self
        return plan


def earlier_searches(client: MlflowClient, name: str) -> list[EarlierSearch]:
    """Newest first."""
    found: list[Run] = unless_down(client, lambda: parents.parent_runs(client, name), [])
    # A run that a lost reply doubled has no parameters.
    runs = {run.data.tags[SEARCH_TAG]: run for run in found if run.data.params}
    here = {folder.search_id for folder in unsettled_folders(name) if folder.is_resumable}
    searches = [
        EarlierSearch(client, SearchFolder(name, each), runs.get(each)) for each in {*runs, *here}
    ]
    return sorted(searches, key=lambda search: -search.began)


def continued_if_retried(plan: "Plan") -> "Plan":
    """In a flow run's retry, the plan that continues what an earlier attempt began."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None or context.flow_run.run_count < 2:
        return plan
    reasons = []
    for place, search in enumerate(earlier_searches(plan.client, plan.study.name)):
        # The latest is finished once more, in case only the flow run's own end was cut off.
        is_over = search.is_hopeless or (search.has_finished and place > 0)
        if search.started_in != str(context.flow_run.id) or is_over or search.folder.is_alive:
            continue
        if (reason := search.why_not(plan)) is None:
            return search.plan_like(plan)
        reasons.append(reason)
    if reasons:
        get_run_logger().warning("This retry starts a new search, since %s.", reasons[0])
    return plan
