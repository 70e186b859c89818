"""The search for a function's lowest value, also where that is an estimator's cross-validation."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Work
from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.core.space import Space
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.kind import Finished, Kind, Searched
from prefect_hpo.engine.plan import Plan, stopping_rules
from prefect_hpo.engine.warm_start import WarmStart
from prefect_hpo.hpo_strategies.catalog import checked_spec, method_of, needs_of
from prefect_hpo.report.results import EstimatorResult, MinimizeResult
from prefect_hpo.report.review import review
from prefect_hpo.study.models import space_of
from prefect_hpo.study.parameters import require_parameters
from prefect_hpo.study.schema import FunctionStudy
from prefect_hpo.study.space_spec import complete_start, parse_space, space_of_starts
from prefect_hpo.training.estimator_work import BRANCH, EstimatorWork
from prefect_hpo.training.function_work import FunctionWork, arguments_taken

DEFAULT_MAX_BUDGET = 27


class FunctionKind(Kind):
    """A function's search. A subclass poses another problem, or adds to the result."""

    work_type = FunctionWork

    def plan(self, study: FunctionStudy, inputs: Inputs) -> Plan:
        space = parse_space(study.space or space_of_starts(study.start, {}))
        if not space.dimensions:
            raise InputError('The space is empty. Give one, such as {"x": {"low": 0, "high": 1}}.')
        starts = tuple(complete_start(space, start, {}) for start in study.start)
        problem = Problem(space, resource=_resource(study), starts=starts, structural=space.kinds())
        return function_plan(study, inputs, problem, self.work_type(study.objective, space))

    def finish(self, plan: Plan, searched: Searched) -> Finished:
        result = self.result(plan, searched)
        return Finished(result, review(searched.writer, result), searched.last_round)

    def result(self, plan: Plan, searched: Searched) -> MinimizeResult:
        ledger, writer = searched.ledger, searched.writer
        best = ledger.ranked()[0]
        value = plan.sign * (ledger.result_of(best, set(best.full_losses)).loss or 0.0)
        writer.catch_up()
        writer.annotate({"best_value": value})
        return MinimizeResult(**searched.result_fields(best), best_value=value)


def function_plan(
    study: FunctionStudy,
    inputs: Inputs,
    problem: Problem,
    work: Work,
    *,
    sign: int = 1,
    usual_trials: int | None = None,
) -> Plan:
    """The plan for a problem and its work, with the study's limits and any warm start."""
    trials, limits = stopping_rules(study, sign, usual_trials)
    problem = replace(problem, trials=trials)
    if study.warm_start and not method_of(study.strategy).bounded:
        warm = WarmStart(problem.space, lambda header, params: params)
        problem = warm.applied_to(problem, inputs.history)
    fingerprint = inputs.fingerprint(study)
    return Plan(
        study=study, problem=problem, work=work, limits=limits, fingerprint=fingerprint, sign=sign
    )


def _resource(study: FunctionStudy) -> Resource:
    taken, budget = arguments_taken(study.objective), study.budget
    name, needs = checked_spec(study.strategy)["name"], needs_of(study.strategy)
    try:
        inspect.signature(study.objective).bind({}, **dict.fromkeys(taken))
    except TypeError as error:
        raise InputError(
            f"The objective cannot be called with a dict of parameters: {error}. Besides that, "
            "it may take only budget, checkpoint and fold."
        ) from None
    needed = ["budget"] * needs.partial_budgets + ["checkpoint"] * needs.checkpoints
    needed += ["fold"] * needs.repeated_folds
    if not taken.issuperset(needed):
        raise InputError(
            f"{name} needs an objective of the form f(params, {', '.join(needed)}). Change it, or "
            "use a strategy such as tpe."
        )
    if budget.resource not in (None, "iterations"):
        raise InputError("A function's budget means what the function says. Remove `resource`.")
    if budget.min_budget and not (needs.partial_budgets or needs.races):
        raise InputError(f"{name} gives full budgets only. Remove min_budget.")
    if "budget" in taken:
        return budget.within("iterations", 1, DEFAULT_MAX_BUDGET)
    if budget.min_budget or budget.max_budget:
        setting = "min_budget" if budget.min_budget else "max_budget"
        raise InputError(f"{setting} needs an objective of the form f(params, budget).")
    return Resource()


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
    own = {key: branches[key][0] if branches else key for key in spec if key != BRANCH}
    require_parameters(type(estimator).__name__, estimator, list(own.values()))
    defaults |= {name: defaults.get(parts[0]) for name, parts in branches.items()}
    space = space_of(estimator, spec, own)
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
