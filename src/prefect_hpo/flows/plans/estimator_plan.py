"""The plan behind `FlowSearchCV`: a function search whose function is a cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prefect_hpo.flows.plans.function_plan import FunctionPlan
from prefect_hpo.flows.results import MinimizeResult
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.study.models import require_parameters
from prefect_hpo.study.problem import Problem, Resource
from prefect_hpo.study.schema import FunctionStudy
from prefect_hpo.study.space import Params, Space
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.study.starts import complete_start
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.estimator_work import BRANCH, CrossValidation, EstimatorWork, own_names


@dataclass(kw_only=True)
class EstimatorResult(MinimizeResult):
    """`best_value` is a score, so higher is better."""

    candidates: list[dict[str, Any]] = field(default_factory=list, repr=False)


def joined_space(spaces: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One space from a list of them, as GridSearchCV takes."""
    if isinstance(spaces, Mapping) or len(spaces) == 1:
        return dict(spaces if isinstance(spaces, Mapping) else spaces[0])
    named = {f"{k} {i}": v for i, space in enumerate(spaces) for k, v in space.items()}
    return {BRANCH: list(range(len(spaces))), **named}


class EstimatorPlan(FunctionPlan):
    sign = -1

    def _pose(self, study: FunctionStudy) -> Problem:
        validation: CrossValidation = study.objective
        spec, defaults = study.space or {}, validation.estimator.get_params()
        branches = {
            name: name.rpartition(" ") for name in spec if BRANCH in spec and name != BRANCH
        }
        own = [name for name, _, _ in branches.values()] if BRANCH in spec else list(spec)
        require_parameters(type(validation.estimator).__name__, defaults, own)
        defaults |= {name: defaults.get(parts[0]) for name, parts in branches.items()}
        space = parse_space(spec, defaults)
        for name, (_, _, index) in branches.items():
            parents = {f"{parent} {index}": v for parent, v in space.conditions[name].items()}
            space.conditions[name] = {**parents, BRANCH: [int(index)]}
        space = Space(space.dimensions, space.conditions)
        if self.needs not in ("fits", "races", "budgets", "folds"):
            raise InputError(
                f"{self.strategy_name} trains in steps, which a refit from best_params_ cannot "
                "repeat. Use tune, or another strategy."
            )
        if self.needs == "folds" and len(validation.splits) == validation.folds:
            raise InputError(f"{self.strategy_name} reshuffles the folds, so cv must be a number.")
        self.metric_name = validation.metric
        self.work = EstimatorWork(validation, space, by_folds=self.needs == "budgets")
        resource = Resource("folds", 1, validation.folds) if self.needs == "budgets" else Resource()
        starts = [complete_start(space, start, defaults) for start in study.start]
        if self.needs == "races" and BRANCH not in spec:
            starts.append(space.adapt(defaults))
        return Problem(space, resource=resource, folds=validation.folds, starts=tuple(starts))

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        return own_names(self.problem.space, params)

    def finish(
        self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object
    ) -> EstimatorResult:
        result = super().finish(pool, writer, ledger, after)
        return EstimatorResult(**vars(result), candidates=self.candidates(ledger))

    def candidates(self, ledger: Ledger) -> list[dict[str, Any]]:
        """Each trial's parameters, state, error and outcome by fold; a grid's in its own order."""
        trials, space = list(ledger.trials.values()), self.problem.space
        if self.strategy_name == "grid":
            names = sorted(space.dimensions, key=lambda n: (n != BRANCH, n.rpartition(" ")[0] or n))
            trials.sort(
                key=lambda trial: [
                    space.dimensions[n].to_unit(trial.params[n]) for n in names if n in trial.params
                ]
            )
        return [
            {
                "params": self.own_params(trial.params, 0),
                "trial": trial.number,
                "state": trial.state,
                "error": trial.error,
                "folds": {k: v for _, result in trial.steps for k, v in result.details.items()},
            }
            for trial in trials
        ]
