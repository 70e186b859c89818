"""Finds a study's earlier searches, here and in MLflow, and makes the plan that continues one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from mlflow.entities import Run

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.tags import Tag
from prefect_hpo.engine.fingerprint import difference
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.plan import Plan, continuing
from prefect_hpo.engine.planning import make_plan
from prefect_hpo.engine.search_folder import FlowRun, SearchFolder, unsettled_folders
from prefect_hpo.engine.snapshot import load_snapshot
from prefect_hpo.tracking import history
from prefect_hpo.tracking.journal import Header, read_header
from prefect_hpo.tracking.store import Client, unless_down


@dataclass
class EarlierSearch:
    """A search that has begun. `run` is its parent run, if MLflow answered and has one."""

    client: Client
    folder: SearchFolder
    run: Run | None

    @cached_property
    def is_here(self) -> bool:
        """Whether this machine has its journal, and no other has taken it further."""
        record = self.folder.record
        holder = self.run.data.tags[Tag.HOLDER] if self.run else record.holder
        return self.folder.is_resumable and holder in (record.holder, record.taken_from)

    @property
    def has_snapshot(self) -> bool:
        return self.is_here and self.folder.snapshot.exists()

    @property
    def is_alive(self) -> bool:
        if self.folder.is_alive:
            return True
        return not self.is_here and self.run is not None and history.has_heartbeat(self.run)

    @property
    def has_finished(self) -> bool:
        return not self.is_here and self.run is not None and self.run.info.status == "FINISHED"

    @property
    def is_hopeless(self) -> bool:
        return self.run is not None and Tag.NO_WINNER in self.run.data.tags

    @cached_property
    def journal_copy(self) -> bytes | None:
        return history.download_journal(self.client, self.run) if self.run else None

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
        in_mlflow = [run.info.run_id, run.data.tags.get(Tag.FLOW_RUN)] if run else []
        return {self.folder.search_id, record.run_id, *record.flow_runs, *in_mlflow}

    @property
    def started_in(self) -> str | None:
        if self.run is not None:
            return self.run.data.tags.get(Tag.STARTED_IN)
        return self.header.started_in if self.header else None

    def why_not(self, plan: Plan) -> str | None:
        """Why a plan made afresh from the study cannot continue this search."""
        if self.header is None:
            return "it stopped before MLflow had a copy of its journal"
        # With the snapshot at hand, the folds come from there.
        same_folds = not self.has_snapshot
        return difference(self.header, plan.fingerprint, plan.data, same_folds=same_folds)

    def saved_plan(self) -> Plan:
        """The plan that continues the search, made from its snapshot."""
        study, saved = load_snapshot(self.folder.snapshot)
        plan = make_plan(Inputs(study, lambda: self.client, saved=saved))
        assert self.header is not None
        if reason := difference(self.header, plan.fingerprint, plan.data, same_folds=True):
            raise InputError(
                f"The search's snapshot gives another search now, since {reason}. Resume with the "
                "packages that began it, or start anew with `tune`."
            )
        return continuing(plan, self.header)

    def continued_by(self, plan: Plan) -> Plan:
        """The plan that continues the search, given a fresh one that passed `why_not`."""
        assert self.header is not None
        if not self.has_snapshot:
            return continuing(plan, self.header)
        # The cluster may have moved, and more memory is the remedy for a fit that ran out of it.
        study = plan.study
        return placed(self.saved_plan(), cluster=study.cluster, worker_memory=study.worker_memory)


def placed(plan: Plan, **placing: object) -> Plan:
    """The plan with other settings for where it runs."""
    return replace(plan, study=plan.study.model_copy(update=placing))


def earlier_searches(client: Client, name: str) -> list[EarlierSearch]:
    """The study's searches in MLflow and on this machine, newest first."""
    found: list[Run] = unless_down(client, lambda: history.parent_runs(client, name), [])
    # A run that a lost reply doubled has no parameters.
    runs = {run.data.tags[Tag.SEARCH]: run for run in found if run.data.params}
    here = {folder.search_id for folder in unsettled_folders(name) if folder.is_resumable}
    searches = [
        EarlierSearch(client, SearchFolder(name, each), runs.get(each)) for each in {*runs, *here}
    ]
    return sorted(searches, key=lambda search: -search.began)


def retried_search(
    plan: Plan, client: Client, flow_run: FlowRun | None, warn: Callable[[str], None]
) -> EarlierSearch | None:
    """In a flow run's retry, the search that an earlier attempt began, if the plan suits it."""
    if flow_run is None or flow_run.attempt < 2:
        return None
    reasons = []
    for place, search in enumerate(earlier_searches(client, plan.study.name)):
        # The latest is finished once more, in case only the flow run's own end was cut off.
        is_over = search.is_hopeless or (search.has_finished and place > 0)
        if search.started_in != flow_run.id or is_over or search.folder.is_alive:
            continue
        if (reason := search.why_not(plan)) is None:
            return search
        reasons.append(reason)
    if reasons:
        warn(f"This retry starts a new search, since {reasons[0]}.")
    return None
