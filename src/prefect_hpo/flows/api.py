"""`tune`, `minimize` and `outcome`: a whole search from one call."""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

from prefect_hpo.flows.head_start import head_start
from prefect_hpo.flows.outcomes.outcome_result import OutcomeResult
from prefect_hpo.flows.recovery.beginnings import keeping_study
from prefect_hpo.flows.results import MinimizeResult, SearchResult, TuneResult
from prefect_hpo.flows.reviewing.summary import as_text
from prefect_hpo.study.loading import load_function_study, load_study
from prefect_hpo.study.outcome import load_outcome
from prefect_hpo.study.schema import FunctionStudy, Study


def tune(study: Any, *, progress: bool = True, **options: Any) -> TuneResult:
    """Search for a table's best model, score it on a holdout and register it.

    `study` is a study file, its contents, a `Study`, or a table: a frame, a path or a URL.
    `options` are the study file's keys, and override it. Those of `data` and `budget` may be
    given directly, as in `tune(frame, name="churn", target="Churn", timeout="5m")`.

    Raises `InputError` before the search, and `SearchError` if it cannot be finished.
    """
    return cast(TuneResult, _run_and_sum_up(load_study(study, **options), progress))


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
    return cast(MinimizeResult, _run_and_sum_up(study, progress))


def outcome(model: Any, *, progress: bool = True, **options: Any) -> OutcomeResult:
    """Search for good and different inputs of a registered model, near the `reference` rows.

    `model` is the model's name, an outcome file or its contents. `options` are that file's keys,
    as in `outcome("churn", reference=frame, label="Yes", goal="minimize", freeze={"age": 40})`.
    """
    return cast(OutcomeResult, _run_and_sum_up(load_outcome(model, **options), progress))


def _run_and_sum_up(study: Study | FunctionStudy, progress: bool) -> SearchResult:
    result = run_study(study, progress=progress)
    if progress:
        print(f"\n{as_text(result)}", file=sys.stderr)
    return result


def search_with(
    plan: Any, progress: bool, on_begun: Callable[[], None] = lambda: None
) -> SearchResult:
    from prefect_hpo.flows.calling import call_flow
    from prefect_hpo.flows.nested import add_nested_scores
    from prefect_hpo.flows.session import open_session

    add_nested_scores(plan, shows_progress=progress)
    with open_session(plan, shows_progress=progress) as session:
        on_begun()
        return call_flow(session)


def run_study(
    study: Study | FunctionStudy, *, progress: bool, if_changed: bool = False
) -> SearchResult:
    began = time.monotonic()
    with keeping_study(study) as forget_study, head_start(study, may_skip=if_changed):
        from prefect_hpo.flows.recovery.unfinished import continued_if_retried
        from prefect_hpo.flows.strategy_flows import make_plan

        search = partial(search_with, progress=progress, on_begun=forget_study)
        if isinstance(study, FunctionStudy):
            result = search(continued_if_retried(make_plan(study)))
        else:
            from prefect_hpo.flows.conduct import conduct

            result = conduct(study, search, if_changed=if_changed)
    result.seconds = time.monotonic() - began
    return result
