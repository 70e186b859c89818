"""The search for the parameters at which a function is lowest."""

import inspect
from dataclasses import replace

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Work
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.kind import Finished, Kind, Searched
from prefect_hpo.engine.plan import Plan, stopping_rules
from prefect_hpo.engine.warm_start import WarmStart
from prefect_hpo.hpo_strategies.catalog import checked_spec, method_of, needs_of
from prefect_hpo.report.results import MinimizeResult
from prefect_hpo.report.review import review
from prefect_hpo.study.schema import FunctionStudy
from prefect_hpo.study.space_spec import complete_start, parse_space, space_of_starts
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
    wanted = {
        "budget": needs.partial_budgets,
        "checkpoint": needs.checkpoints,
        "fold": needs.repeated_folds,
    }
    needed = [argument for argument, is_needed in wanted.items() if is_needed]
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
