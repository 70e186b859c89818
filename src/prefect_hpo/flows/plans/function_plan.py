"""The plan for minimising a plain function."""

import inspect
from typing import Any

from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.plans.warm_start import WarmStart
from prefect_hpo.flows.results import MinimizeResult
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.study.problem import Problem, Resource
from prefect_hpo.study.schema import FunctionStudy
from prefect_hpo.study.space import Params
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.study.starts import complete_start, space_of_starts
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.function_work import FunctionWork, arguments_taken
from prefect_hpo.training.resources import bounded_resource

_NEEDED_ARGUMENTS = {
    "fits": (),
    "budgets": ("budget",),
    "checkpoints": ("budget", "checkpoint"),
    "folds": ("fold",),
    "races": (),
}
DEFAULT_MAX_BUDGET = 27


class FunctionPlan(Plan):
    kind = "function"
    sign = 1
    metric_name = "value"

    def __init__(self, study: FunctionStudy) -> None:
        super().__init__(study)
        problem = self._pose(study)
        if study.warm_start and not self.is_bounded:
            warm = WarmStart(problem.space, lambda header, params: params)
            problem = warm.applied_to(problem, self.history, self.trials)
        self._settle(problem)

    def _pose(self, study: FunctionStudy) -> Problem:
        """Set the work, and give the problem short of its history."""
        space = parse_space(study.space or space_of_starts(study.start, {}))
        if not space.dimensions:
            raise InputError('The space is empty. Give one, such as {"x": {"low": 0, "high": 1}}.')
        self.work = FunctionWork(study.objective, space)
        starts = tuple(complete_start(space, start, {}) for start in study.start)
        resource = self._resource(study)
        return Problem(space, resource=resource, starts=starts, structural=space.kinds())

    def _resource(self, study: FunctionStudy) -> Resource:
        taken, budget = arguments_taken(study.objective), study.budget
        try:
            inspect.signature(study.objective).bind({}, **dict.fromkeys(taken))
        except TypeError as error:
            raise InputError(
                f"The objective cannot be called with a dict of parameters: {error}. Besides that, "
                "it may take only budget, checkpoint and fold."
            ) from None
        if not taken.issuperset(needed := _NEEDED_ARGUMENTS[self.needs]):
            raise InputError(
                f"{self.strategy_name} needs an objective of the form "
                f"f(params, {', '.join(needed)}). Change it, or use a strategy such as tpe."
            )
        if budget.resource not in (None, "iterations"):
            raise InputError("A function's budget means what the function says. Remove `resource`.")
        if budget.min_budget and self.needs in ("fits", "folds"):
            raise InputError(f"{self.strategy_name} gives full budgets only. Remove min_budget.")
        if "budget" in taken:
            return bounded_resource("iterations", 1, DEFAULT_MAX_BUDGET, budget)
        for name in ("min_budget", "max_budget"):
            if getattr(budget, name):
                raise InputError(f"{name} needs an objective of the form f(params, budget).")
        return Resource()

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        return self.problem.space.resolve(params)

    def finish(
        self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object
    ) -> MinimizeResult:
        best = ledger.ranked()[0]
        writer.catch_up()
        value = self.sign * (ledger.outcome(best, set(best.full_losses)).loss or 0.0)
        writer.annotate({"best_value": value})
        return MinimizeResult(**self._common_fields(writer, ledger, best), best_value=value)
