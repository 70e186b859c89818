"""The search behind `FlowSearchCV`, whose function is an estimator's cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.core.space import Space
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.function import FunctionKind, function_plan
from prefect_hpo.engine.kinds.kind import Searched
from prefect_hpo.engine.plan import Plan
from prefect_hpo.hpo_strategies.catalog import checked_spec, method_of, needs_of
from prefect_hpo.report.results import EstimatorResult
from prefect_hpo.study.models import require_parameters
from prefect_hpo.study.schema import FunctionStudy
from prefect_hpo.study.space_spec import complete_start, parse_space
from prefect_hpo.training.estimator_work import BRANCH, EstimatorWork


class EstimatorKind(FunctionKind):
    """An estimator's search, whose result lists every trial's folds for `cv_results_`."""

    def plan(self, study: FunctionStudy, inputs: Inputs) -> Plan:
        validation, needs = study.objective, needs_of(study.strategy)
        name, spec = checked_spec(study.strategy)["name"], study.space or {}
        space, defaults = _space_and_defaults(spec, validation.estimator)
        if needs.checkpoints:
            raise InputError(
                f"{name} trains in steps, which a refit from best_params_ cannot repeat. Use "
                "tune, or another strategy."
            )
        if method_of(study.strategy).gradient_presets:
            raise InputError(f"{name} needs gradients. Use tune, or another strategy.")
        if needs.repeated_folds and len(validation.splits) == validation.folds:
            raise InputError(f"{name} reshuffles the folds, so cv must be a number.")
        starts = [complete_start(space, start, defaults) for start in study.start]
        if needs.races and BRANCH not in spec:
            starts.append(space.adapt(defaults))
        resource = Resource("folds", 1, validation.folds) if needs.partial_budgets else Resource()
        problem = Problem(space, resource=resource, folds=validation.folds, starts=tuple(starts))
        work = EstimatorWork(validation, space, by_folds=needs.partial_budgets)
        plan = function_plan(study, inputs, problem, work, sign=-1)
        return replace(plan, metric=validation.metric)

    def result(self, plan: Plan, searched: Searched) -> EstimatorResult:
        common = vars(super().result(plan, searched))
        return EstimatorResult(**common, candidates=tabulate(plan, searched.ledger))


def joined_space(spaces: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One space from a list of them, as GridSearchCV takes."""
    if isinstance(spaces, Mapping) or len(spaces) == 1:
        return dict(spaces if isinstance(spaces, Mapping) else spaces[0])
    named = {f"{k} {i}": v for i, space in enumerate(spaces) for k, v in space.items()}
    return {BRANCH: list(range(len(spaces))), **named}


def _space_and_defaults(spec: Mapping[str, Any], estimator: Any) -> tuple[Space, dict[str, Any]]:
    defaults = estimator.get_params()
    branches = {name: name.rpartition(" ") for name in spec if BRANCH in spec and name != BRANCH}
    own = [name for name, _, _ in branches.values()] if BRANCH in spec else list(spec)
    require_parameters(type(estimator).__name__, defaults, own)
    defaults |= {name: defaults.get(parts[0]) for name, parts in branches.items()}
    space = parse_space(spec, defaults)
    for name, (_, _, index) in branches.items():
        parents = {f"{parent} {index}": v for parent, v in space.conditions[name].items()}
        space.conditions[name] = {**parents, BRANCH: [int(index)]}
    return Space(space.dimensions, space.conditions), defaults


def tabulate(plan: Plan, ledger: Ledger) -> list[dict[str, Any]]:
    """Each trial's parameters, state, error and scores by fold; a grid's in its own order."""
    trials, space = list(ledger.trials.values()), plan.problem.space
    if method_of(plan.study.strategy).exhaustive:
        names = sorted(space.dimensions, key=lambda n: (n != BRANCH, n.rpartition(" ")[0] or n))
        trials.sort(
            key=lambda trial: [
                space.dimensions[n].to_unit(trial.params[n]) for n in names if n in trial.params
            ]
        )
    return [
        {
            "params": plan.work.own_params(trial.params, 0),
            "trial": trial.number,
            "state": trial.state,
            "error": trial.error,
            "folds": {k: v for _, result in trial.steps for k, v in result.details.items()},
        }
        for trial in trials
    ]
