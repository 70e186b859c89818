"""The plans of the gradient strategies: for a differentiable preset, and for a user's losses."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from prefect_hpo.flows.plans.function_plan import FunctionPlan
from prefect_hpo.flows.plans.gradient_recipes import (
    CHECKED_LOSSES,
    OWN_LOSSES,
    RECIPES,
    Recipe,
    require_jax,
)
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.plans.table_plan import TablePlan
from prefect_hpo.flows.results import MinimizeResult, SearchResult, TuneResult
from prefect_hpo.hpo_strategies.catalog import split_spec
from prefect_hpo.study.bilevel import UNROLLED, Bilevel
from prefect_hpo.study.errors import InputError, SearchError
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.study.models import Model, ModelChoice, model_specs
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.schema import FunctionStudy, Study
from prefect_hpo.study.space import Params
from prefect_hpo.study.starts import complete_start
from prefect_hpo.study.text import escape, shown
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.gradient.function_work import BilevelWork, SlopedFunctionWork
from prefect_hpo.training.gradient.sample import inner_folds
from prefect_hpo.training.gradient.table_work import DescentWork, SlopeWork
from prefect_hpo.training.resources import choose_resource

MOST_SHOWN = 30


def gradient_plan(study: Study | FunctionStudy) -> Plan | None:
    """`None` for a study that has nothing to do with gradients."""
    name = study.strategy and split_spec(study.strategy)[0]
    if isinstance(study, Study):
        return GradientTablePlan(study) if name in RECIPES else None
    if isinstance(study.objective, Bilevel):
        if name not in (None, "hypergradient"):
            raise InputError(f"{name} cannot descend a Bilevel's losses. Use hypergradient.")
        return BilevelPlan(study.model_copy(update={"strategy": study.strategy or "hypergradient"}))
    if name == "gradient_gp":
        return SlopedFunctionPlan(study)
    if name in RECIPES:
        raise InputError(
            f"{name} cannot differentiate a plain function. Give hypergradient a Bilevel, return "
            "gradients to gradient_gp, or use a strategy such as tpe."
        )
    return None


class _Descending(Plan):
    """What the plans that run on JAX share."""

    recipe: Recipe

    def _limit_trials(self) -> None:
        if not (self.study.budget.trials or self.study.budget.timeout):
            self.trials, self.limits = self.recipe.trials, replace(self.limits, timeout=None)

    def prepare(self, pool: Pool, resources: ExitStack) -> None:
        super().prepare(pool, resources)
        try:
            pool.call("check")
        except SearchError as error:
            raise InputError(str(error).removeprefix("InputError: ")) from None

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        return dict(params)


class _OneModel(ModelChoice):
    def pick(self, params: Params) -> tuple[Model, dict[str, Any]]:
        """A finished trial also holds its best number of steps, which is outside the space."""
        return next(iter(self.models.values())), dict(params)


class GradientTablePlan(_Descending, TablePlan):
    def __init__(self, study: Study) -> None:
        strategy = split_spec(study.strategy or "")[0]
        suited = RECIPES[strategy]
        if "model" not in study.model_fields_set:
            study = study.model_copy(update={"model": next(iter(suited))})
        spec, *others = model_specs(study)
        if others or not isinstance(spec.name, str) or spec.name not in suited:
            raise InputError(
                f"{strategy} needs gradients, so its model must be one preset: "
                f"{' or '.join(suited)}. For other models use auto, tpe, gp or asha."
            )
        if spec.preprocess is False:
            raise InputError(f"{strategy} needs scaled numbers. Remove `preprocess: false`.")
        require_jax(strategy)
        self.preset, self.recipe = spec.name, suited[spec.name]
        self.space = self.recipe.space({**(study.space or {}), **(spec.space or {})})
        super().__init__(study)

    def _for_table(self, study: Study) -> Study:
        """The study's space is the strategy's, not the estimator's."""
        return study.model_copy(update={"model": self.preset, "space": None})

    def _pose(self, measures: tuple[str, ...]) -> Problem:
        table, name, recipe = self.table, self.strategy_name, self.recipe
        self._limit_trials()
        is_unrolled = self.strategy_spec.get("method") in UNROLLED
        unused = ["layers", *["training_steps"] * (not is_unrolled)]
        if self.preset == "mlp":
            unused = _unused_after_steps(self.strategy_spec)
        settings = recipe.settled(self.strategy_spec, unused)
        for train, _ in table.folds:
            try:
                inner_folds(table.folds, train, settings)
            except InputError:
                raise InputError(
                    f"{name} cuts each fold's training rows into {settings.splits} parts again, "
                    "and there are too few rows, groups or times. Add some, or use tpe."
                ) from None
        model = replace(
            table.models.models[self.preset],
            name=f"{self.preset} by {name}",
            space=self.space,
            defaults=recipe.first,
        )
        self.models, self._count = _OneModel([model]), None
        if name == "gradient_gp":
            resource, _ = choose_resource(self.needs, self.study.budget, self.models, table.folds)
        else:
            resource = recipe.resource(self.study.budget)
        self.work = (SlopeWork if name == "gradient_gp" else DescentWork)(
            *(table.metric, table.folds, self.models, resource),
            measures=measures,
            learner=name if name in ("self_tuning", "darts") else self.preset,
            settings=settings,
        )
        return Problem(self.space, resource=resource, folds=table.folds.count)

    def finish(self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object) -> TuneResult:
        result = super().finish(pool, writer, ledger, after)
        if self.strategy_name != "gradient_gp":
            uses_all = self.study.registers and self.study.refits_all
            rows = np.arange(len(self.table.dataset)) if uses_all else self.table.folds.split.search
            params = ledger.trials[result.best_trial].params
            _record(result, pool.call("learned", params, rows), writer)
            result.findings["Learned hyperparameters"] = _as_markdown(result.learned)
        return result


class BilevelPlan(_Descending, FunctionPlan):
    def __init__(self, study: FunctionStudy) -> None:
        require_jax("hypergradient")
        if study.objectives or study.constraints:
            raise InputError("A Bilevel has no measures. Remove objectives and constraints.")
        self.recipe = CHECKED_LOSSES if study.objective.check_loss else OWN_LOSSES
        super().__init__(study)

    def _pose(self, study: FunctionStudy) -> Problem:
        recipe, losses = self.recipe, study.objective
        self._limit_trials()
        space, resource = recipe.space(study.space), recipe.resource(study.budget)
        unused = ["splits", "rows", "layers"]
        if losses.train is not None:
            unused += ["training_steps", *_unused_after_steps(self.strategy_spec)]
        elif self.strategy_spec.get("method") not in UNROLLED:
            unused.append("training_steps")
        self.work = BilevelWork(losses, recipe.settled(self.strategy_spec, unused), resource.low)
        starts = (complete_start(space, start, recipe.first) for start in study.start)
        return Problem(space, resource=resource, starts=(*starts, space.adapt(recipe.first)))

    def finish(
        self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object
    ) -> MinimizeResult:
        result = super().finish(pool, writer, ledger, after)
        _record(result, pool.call("learned", ledger.trials[result.best_trial].params), writer)
        return result


class SlopedFunctionPlan(FunctionPlan):
    def __init__(self, study: FunctionStudy) -> None:
        super().__init__(study)
        self.work = SlopedFunctionWork(study.objective, self.problem.space)


def _unused_after_steps(options: Mapping[str, Any]) -> list[str]:
    """Where training is a fixed run of steps, only the Hessian's solver reads these options."""
    unused = {"exact": ["tolerance", "solver_steps"], "neumann": ["tolerance"]}
    return unused.get(options.get("method", ""), [])


def _record(result: SearchResult, learned: Any, writer: RunWriter) -> None:
    result.learned = learned
    text = json.dumps(learned, default=np.ndarray.tolist)
    writer.client.log_text(writer.run_id, text, "learned.json")


def _as_markdown(learned: Mapping[str, Any]) -> str:
    lines = [f"At most {MOST_SHOWN} of each kind, lowest first. `learned.json` holds them all.\n"]
    for kind, values in learned.items():
        if not isinstance(values, dict):
            lines.append(f"- {kind}: {shown(values)}")
            continue
        for name in islice(sorted(values, key=values.__getitem__), MOST_SHOWN):
            lines.append(f"- {kind} of {escape(name)}: {shown(values[name])}")
    return "\n".join(lines)
