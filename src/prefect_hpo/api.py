"""The package's public functions. Each imports what it needs, while other processes start."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.process import importing
from prefect_hpo.deployments.servers.prefect_server import prefect_api
from prefect_hpo.engine.snapshot import keeping_study
from prefect_hpo.engine.spares import Spares
from prefect_hpo.report.results import MinimizeResult, OutcomeResult, SearchResult, TuneResult
from prefect_hpo.report.summary import as_text
from prefect_hpo.study.loading import is_study_file, load_function_study, load_study
from prefect_hpo.study.outcome import is_outcome, load_outcome
from prefect_hpo.study.schema import Bilevel, SearchSettings, Study
from prefect_hpo.study.sources import ReadOptions

if TYPE_CHECKING:
    from prefect_hpo.registry.estimator import TunedEstimator
    from prefect_hpo.report.check_result import CheckResult
    from prefect_hpo.report.comparison import Comparison


def tune(study: Any, *, progress: bool = True, **options: Any) -> TuneResult:
    """Search for a table's best model, score it on a holdout and register it.

    `study` is a study file, its contents, a `Study`, or a table: a frame, a path or a URL.
    `options` are the study file's keys, and override it. Those of `data` and `budget` may be
    given directly, as in `tune(frame, name="churn", target="Churn", timeout="5m")`.

    Raises `InputError` before the search, and `SearchError` if it cannot be finished.
    """
    return cast(TuneResult, _summed_up(launch(load_study(study, **options), progress), progress))


def minimize(
    objective: Callable[..., Any] | str,
    space: Mapping[str, Any] | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> MinimizeResult:
    """Search for the parameters at which `objective(params)` is lowest.

    The objective runs in worker processes. It returns a number, or a dict with the number under
    `value` and measures for `objectives` and `constraints` beside it. It may also take `budget`,
    the total to train up to; `checkpoint`, a dict that it fills and gets back when training
    continues; and `fold`, the number of a noisy repeat. `options` are as for `tune`.
    """
    study = load_function_study(objective, space=space, **options)
    return cast(MinimizeResult, _summed_up(launch(study, progress), progress))


def outcome(model: Any, *, progress: bool = True, **options: Any) -> OutcomeResult:
    """Search for good and different inputs of a registered model, near the `reference` rows.

    `model` is the model's name, an outcome file or its contents. `options` are that file's keys,
    as in `outcome("churn", reference=frame, label="Yes", goal="minimize", freeze={"age": 40})`.
    """
    study = load_outcome(model, **options)
    return cast(OutcomeResult, _summed_up(launch(study, progress), progress))


def resume(
    study: Any, *, run: str | None = None, progress: bool = True, **options: Any
) -> SearchResult:
    """Continue a study's latest unfinished search, and give what `tune` or `minimize` would have.

    `study` is the study's name. On a machine without the search's snapshot, give `study` and
    `options` as they were given to `tune`, or the objective and `space=` as to `minimize`.
    `run` picks a search by the id of its MLflow run, its Prefect flow run or its folder.
    Raises `InputError` if there is nothing to resume, or if the data or the settings differ.
    """
    return _summed_up(relaunch(study, run, progress, options), progress)


def compare(
    study: Any, strategies: Sequence[Any], *, seeds: int = 3, progress: bool = True, **options: Any
) -> "Comparison":
    """Search with each strategy and seed in turn. Nothing is registered, and no history is used.

    `study` and `options` are as for `tune`, or a function and its `space` as for `minimize`.
    """
    load: Callable[..., SearchSettings] = load_function_study if callable(study) else load_study
    loaded = load(study, **options)
    with ExitStack() as held:
        with importing():
            held.enter_context(prefect_api())
            from prefect_hpo.flows.strategies import compare_strategies
        return compare_strategies(loaded, strategies, seeds, progress)


def load(name: str, version: int | str | None = None) -> "TunedEstimator":
    """The champion, or a version by number or alias, as a fitted scikit-learn estimator.

    It takes raw rows, so that SHAP and `permutation_importance` speak of the table's own columns.
    """
    from prefect_hpo.registry.estimator import TunedEstimator
    from prefect_hpo.registry.saved_model import SavedModel
    from prefect_hpo.registry.versions import CHAMPION, Registry
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    with own_mlflow_settings():
        registry = Registry(connect(), name)
        found = registry.version(CHAMPION if version is None else str(version))
        return TunedEstimator.of(name, int(found.version), SavedModel.of(registry, found).predictor)


def promote(name: str, version: int | str) -> int:
    """Make a version, given by number or alias, the champion. Returns its number.

    This overrules the gate and ends any pin. Raises `SearchError`, and moves nothing, if the
    version fails in a fresh process.
    """
    from prefect_hpo.registry.promotion import promote_version
    from prefect_hpo.registry.versions import Registry
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    with own_mlflow_settings():
        return promote_version(Registry(connect(), name), str(version))


def rollback(name: str) -> int:
    """Restore the previous champion, and pin it until the next `promote`. Returns its number."""
    from prefect_hpo.registry.promotion import roll_back
    from prefect_hpo.registry.versions import Registry
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    with own_mlflow_settings():
        return roll_back(Registry(connect(), name))


def check(
    study: Any, table: Any = None, *, retune: bool = False, rollback: bool = False, **options: Any
) -> "CheckResult":
    """Score the served champion on its new labelled rows, and look for drift in those without.

    Give a `study` and `options` as for `tune`, or a study's name and a `table` with `read=`.
    With a study, `rollback` restores the champion before if that is clearly better on the new
    rows, and `retune` starts a retune if the champion is degraded.
    """
    from prefect_hpo.engine.watch import check_study, check_table
    from prefect_hpo.tracking.store import connect, own_mlflow_settings

    def secret(name: str) -> str:
        with prefect_api():
            from prefect_hpo.deployments.flow_runs import load_secret

            return load_secret(name)

    if table is None:
        if isinstance(study, str) and not is_study_file(study) and not options.keys() - {"read"}:
            raise InputError(f"Give a study file, or a table after the name: check {study} TABLE.")
        loaded = load_study(study, **options)
        with own_mlflow_settings():
            result = check_study(connect(), loaded, secret, rolls_back=rollback, flow_run=None)
    elif retune or rollback or options.keys() - {"read"} or is_study_file(study):
        raise InputError(
            "With a table, give the study's name and at most `read` settings. A retune or a "
            "rollback needs the study file alone."
        )
    else:
        name = SearchSettings.parse({"name": study}, "check").name
        read = ReadOptions.parse(options.get("read") or {}, "read")
        with own_mlflow_settings():
            result = check_table(connect(), name, table, read)
    if not result.degraded:
        return result
    with prefect_api():
        from prefect_hpo.deployments.flow_runs import announce_health

        announce_health(result.name, result, result.restored_version)
    return (
        result.followed_by(cast(TuneResult, launch(loaded, False, if_changed=True)))
        if retune
        else result
    )


def launch(study: SearchSettings, progress: bool, *, if_changed: bool = False) -> SearchResult:
    """Run a study as a flow of its own.

    Start-up is mostly imports. So a table's workers start first, then Prefect's server, then the
    process that will try the saved model, and all import beside this process.
    """
    began = time.monotonic()
    table = study if isinstance(study, Study) and not if_changed else None
    with keeping_study(study) as forget_study, Spares() as spares, ExitStack() as held:
        if table:
            spares.start_workers(table)
        with importing():
            held.enter_context(prefect_api())
            if table:
                spares.start_fresh(table)
            from prefect_hpo.engine.entry import run_study
            from prefect_hpo.engine.searching import Request
            from prefect_hpo.flows.orchestrator import InOwnFlow
        request = Request(InOwnFlow(), progress, if_changed, spares=spares, on_begun=forget_study)
        result = run_study(study, request)
    result.seconds = time.monotonic() - began
    return result


def relaunch(source: Any, run: str | None, progress: bool, options: dict[str, Any]) -> SearchResult:
    """Continue a search, given by its study's name or by the study, in a flow of its own."""
    began = time.monotonic()
    study: SearchSettings | None = None
    if isinstance(source, str) and not is_study_file(source) and options.keys() <= {"cluster"}:
        name = SearchSettings.parse({"name": source, **options}, "resume").name
    else:
        is_function = callable(source) or isinstance(source, Bilevel)
        load: Callable[..., SearchSettings] = load_study
        if is_outcome(source, options):
            load = load_outcome
        elif is_function and not {"target", "data"} & options.keys():
            load = load_function_study
        study = load(source, **options)
        name = study.name
    with ExitStack() as held:
        with importing():
            held.enter_context(prefect_api())
            from prefect_hpo.engine.resuming import resume_search
            from prefect_hpo.engine.searching import Request
            from prefect_hpo.flows.orchestrator import InOwnFlow
        request = Request(InOwnFlow(), progress)
        result = resume_search(name, run, study, options.get("cluster"), request)
    result.seconds = time.monotonic() - began
    return result


def _summed_up(result: SearchResult, progress: bool) -> SearchResult:
    if progress:
        print(f"\n{as_text(result)}", file=sys.stderr)
    return result
