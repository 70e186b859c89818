"""A study's retunes in one process: the product's checks, search and gate, with no servers."""

import pickle
import tempfile
import time
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

from mlflow.entities import Run, RunData, RunInfo, RunTag

from benchmarks.planning import header_of, plan_of
from prefect_hpo.core.errors import SearchError, SuspectTableError
from prefect_hpo.core.tags import Tag
from prefect_hpo.engine.inputs import REMEMBERED_SEARCHES
from prefect_hpo.engine.kinds.table_contest import BestTrial
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.registry.gate import Verdict, decide
from prefect_hpo.registry.packaging import Lineage
from prefect_hpo.registry.stored import StoredVersion, Trained
from prefect_hpo.study.loading import load_study
from prefect_hpo.tracking.history import CUT_SHORT, PastSearch


def search(plan, remember=lambda job, fit: fit()):
    """The finished simulation. Its clock counts the CPU seconds of the fits."""
    checkpoints = {None: pickle.dumps(None)}

    def fit(job):
        began = time.process_time()
        result, checkpoint = plan.work.run(job, pickle.loads(checkpoints[job.parent]))
        return replace(result, seconds=time.process_time() - began), pickle.dumps(checkpoint)

    def objective(job):
        result, checkpoints[job.number] = remember(job, lambda: fit(job))
        return result

    return Simulation(plan.new_strategy(), objective, plan.limits).run()


@dataclass(frozen=True)
class Retunes:
    """A study's state between two runs. Each run gives the next, so that histories can branch.

    `verdict`, `review` and the search's `seconds` are the last run's.
    """

    settings: dict
    champion: StoredVersion | None = None
    previous: StoredVersion | None = None
    before_break: StoredVersion | None = None
    doubted: StoredVersion | None = None
    newest: StoredVersion | None = None
    history: list = field(default_factory=list)
    verdict: Verdict | None = None
    review: object = None
    seconds: float = 0.0

    def plan(self, table, **changes):
        origin = self.champion and self.champion.recipe_run
        full = [each for each in self.history if each.ledger.end_reason not in CUT_SHORT]
        known = [each for each in self.history if each.run.info.run_id == origin]
        known += [*self.history[:REMEMBERED_SEARCHES], *full[:1]]
        study = load_study(table, **{"name": "retunes", "workers": 1, **self.settings, **changes})
        return plan_of(study, {id(each): each for each in known}.values(), self)

    def after(self, table, search=search, **changes):
        """The state once a run on this table has ended."""
        try:
            plan = self.plan(table, **changes)
        except SuspectTableError as error:
            return replace(self, verdict=Verdict("held", str(error)), review=None, seconds=0.0)
        searched, number = search(plan), len(self.history) + 1
        past = _as_history(plan, searched.ledger)
        with tempfile.TemporaryDirectory() as folder:
            pool = SimpleNamespace(folder=Path(folder), call=lambda ask: _call(ask, plan.work))
            contest = BestTrial(plan, pool, searched.ledger).fit().as_challenger()
            version = contest.fit()
            stored = _stored(number, version, plan.table)
            stored.recipe_run = version.tags.get(Tag.RECIPE_RUN, past.run.info.run_id)
            pair = self.champion and (lambda: contest.meet(self.champion))
            verdict = decide(contest, number, plan.study, pair)
        ran = replace(
            self,
            newest=stored,
            doubted=stored if Tag.DOUBTED in version.tags else None,
            history=[past, *self.history],
            verdict=verdict,
            review=plan.review,
            seconds=searched.now,
        )
        return ran.promoted() if verdict.promotes else ran

    def promoted(self):
        """The state with the newest version as champion."""
        had_break = self.champion and self.champion.table.record.signs
        earlier = {
            "previous": self.champion,
            "before_break": self.previous if had_break else self.before_break,
        }
        return replace(self, champion=self.newest, doubted=None, **earlier)

    def respond(self, method, rows):
        predictor = self.champion.served.predictor
        return predictor.respond(method, predictor.encode(rows))


def _call(ask, work):
    try:
        return ask(work)
    except Exception as error:
        raise SearchError(str(error)) from error


def _stored(number, version, table):
    served = Trained(version.served.model.predictor, Lineage.of(table, version.served.rows))
    files = version.table_files()
    return StoredVersion(number, served, served, files, files.record.scores)


def _as_history(plan, ledger):
    info = RunInfo(uuid.uuid4().hex, "0", "", "FINISHED", 0, 0, "active")
    tags = [RunTag(Tag.BEST_TRIAL, str(ledger.ranked()[0].number))]
    return PastSearch(Run(info, RunData(tags=tags)), header_of(plan), ledger)
