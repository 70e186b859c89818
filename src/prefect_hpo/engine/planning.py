"""Makes a study's plan, and the header that records it."""

import platform
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sklearn

from prefect_hpo.core.process import package_versions
from prefect_hpo.data.sklearn_private import changed_config
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.function import EstimatorKind, FunctionKind
from prefect_hpo.engine.kinds.gradient import BilevelKind, GradientTableKind, SlopedFunctionKind
from prefect_hpo.engine.kinds.kind import Kind
from prefect_hpo.engine.kinds.outcome import OutcomeKind
from prefect_hpo.engine.kinds.table import TableKind
from prefect_hpo.engine.plan import Plan
from prefect_hpo.hpo_strategies.catalog import checked_spec, method_of
from prefect_hpo.study import schema
from prefect_hpo.study.outcome import OutcomeStudy
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.precedents import load_precedents
from prefect_hpo.tracking.store import find_experiment, unless_down

_KINDS: dict[type[schema.SearchSettings], Kind] = {
    schema.Study: TableKind(),
    schema.FunctionStudy: FunctionKind(),
    schema.BilevelStudy: BilevelKind(),
    schema.EstimatorStudy: EstimatorKind(),
    OutcomeStudy: OutcomeKind(),
}
_GRADIENT_KINDS = {schema.Study: GradientTableKind(), schema.FunctionStudy: SlopedFunctionKind()}
SKLEARN_CONFIG = "sklearn_config"
_RECORDED_PACKAGES = (
    *("prefect-hpo", "prefect", "mlflow", "scikit-learn", "numpy", "pandas", "scipy", "optuna"),
    *("lightgbm", "xgboost", "xgboost-cpu"),
)


def kind_of(study: schema.SearchSettings) -> Kind:
    """The kind of search that a study asks for."""
    kinds = _GRADIENT_KINDS if method_of(study.strategy).gradient_presets else {}
    return kinds.get(type(study), _KINDS[type(study)])


def make_plan(inputs: Inputs) -> Plan:
    """The plan for a study and its inputs. Refuses all bad input that shows without a fit.

    It changes nothing, and reads only through `inputs`.
    """
    study = inputs.study
    checked_spec(study.strategy)
    # A resumed search gets back its own. A study's module may set one, for this search alone.
    with sklearn.config_context(**inputs.saved.get(SKLEARN_CONFIG, {})):
        plan = kind_of(study).plan(study, inputs)
        inputs.once(SKLEARN_CONFIG, changed_config)
    problem = plan.problem
    read = partial(load_precedents, folder=study.folder, client=inputs.client)
    imported = [each for source in study.precedents for each in read(source, problem.space)]
    most_jobs = min(problem.trials or float("inf"), problem.space.size)
    problem = replace(
        problem,
        seed=study.seed,
        workers=int(min(study.workers or inputs.cores(), most_jobs)),
        precedents=(*problem.precedents, *imported),
        objectives=tuple(study.objectives),
        constraints=study.constraints,
    )
    plan = replace(plan, problem=problem, inputs=dict(inputs.saved))
    plan.new_strategy()  # It refuses a problem that does not suit it.
    client = inputs.client()
    unless_down(client, partial(find_experiment, client, study.name), None)  # It may be deleted.
    return plan


def make_header(plan: Plan, search_id: str, started_in: str | None = None) -> Header:
    """The first line of the journal of a search that starts now."""
    study, problem = plan.study, plan.problem
    versions = package_versions(_RECORDED_PACKAGES) | code_version(study.folder)
    header = Header(
        search_id=search_id,
        name=study.name,
        kind=study.kind,
        started=time.time(),
        strategy=checked_spec(study.strategy),
        metric=plan.metric,
        sign=plan.sign,
        seed=problem.seed,
        trials=problem.trials,
        workers=problem.workers,
        folds=problem.folds,
        resource=problem.resource,
        objectives=list(problem.objectives),
        constraints=dict(problem.constraints),
        starts=list(problem.starts),
        precedents=list(problem.precedents),
        data=plan.data,
        versions={"python": platform.python_version(), **versions},
        settings=dict(plan.fingerprint),
        settling=plan.limits.settling,
        awaits_first=plan.limits.awaits_first,
        is_held=plan.limits.is_held,
        started_in=started_in,
    )
    return header.model_copy(update=plan.record)


def code_version(folder: str) -> dict[str, str]:
    """The folder's git commit under `code`, with `-dirty` if tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(command, cwd=folder, capture_output=True, timeout=10).stdout
        if commit := re.search(rb"^# branch\.oid ([0-9a-f]+)$", answer, re.MULTILINE):
            is_dirty = re.search(rb"^[^#]", answer, re.MULTILINE)
            return {"code": commit[1].decode() + ("-dirty" if is_dirty else "")}
    return {}
