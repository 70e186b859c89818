"""The searches that need gradients: of a preset, of a user's losses, or from a function."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.core.text import escape, shown
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.function import FunctionKind, function_plan
from prefect_hpo.engine.kinds.kind import Searched
from prefect_hpo.engine.kinds.table import TableKind
from prefect_hpo.engine.kinds.table_plan import Posed, TablePlan
from prefect_hpo.engine.plan import Plan
from prefect_hpo.hpo_strategies.catalog import checked_spec, method_of, needs_of
from prefect_hpo.report.results import MinimizeResult, SearchResult, TuneResult
from prefect_hpo.study.descent import CHECKED_LOSSES, OWN_LOSSES, UNROLLED
from prefect_hpo.study.models import Model, ModelChoice, ModelSpec, model_specs
from prefect_hpo.study.schema import FunctionStudy, Study
from prefect_hpo.study.space_spec import complete_start
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.function_work import SlopedFunctionWork
from prefect_hpo.training.gradient.sample import inner_folds
from prefect_hpo.training.gradient.work import BilevelWork, DescentWork, SlopeWork
from prefect_hpo.training.resources import choose_resource
from prefect_hpo.workers.pool import Pool

BILEVEL_STRATEGY = "hypergradient"
MOST_SHOWN = 30


class GradientTableKind(TableKind):
    """A preset's search. A strategy with checkpoints descends the gradient; others observe it."""

    def plan(self, study: Study, inputs: Inputs) -> TablePlan:
        if "model" not in study.model_fields_set:
            first = next(iter(method_of(study.strategy).gradient_presets))
            study = study.model_copy(update={"model": first})
        return super().plan(study, inputs)

    def with_own_models(self, study: Study) -> Study:
        """The study with its plain preset, since its space is the strategy's."""
        return study.model_copy(update={"model": _only_model(study).name, "space": None})

    def pose(self, study: Study, table: PreparedTable) -> Posed:
        strategy, needs = checked_spec(study.strategy), needs_of(study.strategy)
        name, spec, folds = strategy["name"], _only_model(study), table.folds
        preset = method_of(strategy).gradient_presets[spec.name]
        space = preset.space({**(study.space or {}), **(spec.space or {})})
        unused = ["layers"] if strategy.get("method") in UNROLLED else ["layers", "training_steps"]
        if "training_steps" in preset.settings:
            unused = _unused_after_steps(strategy)
        settings = preset.settled(strategy, unused)
        for train, _ in folds:
            try:
                inner_folds(folds, train, settings)
            except InputError:
                raise InputError(
                    f"{name} cuts each fold's training rows into {settings.splits} parts again, "
                    "and there are too few rows, groups or times. Add some, or use tpe."
                ) from None
        plain = table.models.models[spec.name]
        model = replace(plain, name=f"{spec.name} by {name}", space=space, defaults=preset.first)
        models = _OneModel([model])
        if needs.checkpoints:
            resource = preset.resource(study.budget)
        else:
            resource, _ = choose_resource(needs, study.budget, models, folds)
        work = (DescentWork if needs.checkpoints else SlopeWork)(
            *(table.metric, folds, models, resource),
            measures=study.measures,
            learner=preset.learner or spec.name,
            settings=settings,
        )
        return Posed(Problem(space, resource=resource, folds=folds.count), work, preset.trials)

    def check(self, plan: TablePlan, pool: Pool) -> None:
        _check_in_worker(pool)

    def add_to(self, result: TuneResult, plan: TablePlan, searched: Searched) -> None:
        if needs_of(plan.study.strategy).checkpoints:
            params, rows = searched.ledger.trials[result.best_trial].params, plan.final_rows
            learned = searched.pool.call(lambda work: work.learned(params, rows))
            _record(result, learned, searched.writer)
            result.findings["Learned hyperparameters"] = _as_markdown(learned)


class BilevelKind(FunctionKind):
    """A descent of the user's own losses."""

    def plan(self, study: FunctionStudy, inputs: Inputs) -> Plan:
        study = study.model_copy(update={"strategy": study.strategy or BILEVEL_STRATEGY})
        strategy, losses = checked_spec(study.strategy), study.objective
        if not method_of(strategy).takes_bilevel:
            raise InputError(
                f"{strategy['name']} cannot descend a Bilevel's losses. Use {BILEVEL_STRATEGY}."
            )
        _require_jax(strategy["name"])
        if study.objectives or study.constraints:
            raise InputError("A Bilevel has no measures. Remove objectives and constraints.")
        preset = CHECKED_LOSSES if losses.check_loss else OWN_LOSSES
        space, resource = preset.space(study.space), preset.resource(study.budget)
        unused = ["splits", "rows", "layers"]
        if losses.train is not None:
            unused += ["training_steps", *_unused_after_steps(strategy)]
        elif strategy.get("method") not in UNROLLED:
            unused.append("training_steps")
        work = BilevelWork(losses, preset.settled(strategy, unused), resource.low)
        starts = (complete_start(space, start, preset.first) for start in study.start)
        problem = Problem(space, resource=resource, starts=(*starts, space.adapt(preset.first)))
        return function_plan(study, inputs, problem, work, usual_trials=preset.trials)

    def check(self, plan: Plan, pool: Pool) -> None:
        _check_in_worker(pool)

    def result(self, plan: Plan, searched: Searched) -> MinimizeResult:
        result = super().result(plan, searched)
        params = searched.ledger.trials[result.best_trial].params
        _record(result, searched.pool.call(lambda work: work.learned(params)), searched.writer)
        return result


class SlopedFunctionKind(FunctionKind):
    """A function that returns its gradient, for a strategy that observes it."""

    work_type = SlopedFunctionWork

    def plan(self, study: FunctionStudy, inputs: Inputs) -> Plan:
        if needs_of(study.strategy).checkpoints:
            raise InputError(
                f"{checked_spec(study.strategy)['name']} cannot differentiate a plain function. "
                "Give hypergradient a Bilevel, return gradients to gradient_gp, or use a strategy "
                "such as tpe."
            )
        return super().plan(study, inputs)


class _OneModel(ModelChoice):
    def pick(self, params: Params) -> tuple[Model, dict[str, Any]]:
        """The model and the parameters as they are, with the steps that lie outside the space."""
        return next(iter(self.models.values())), dict(params)


def _only_model(study: Study) -> ModelSpec:
    name, suited = checked_spec(study.strategy)["name"], method_of(study.strategy).gradient_presets
    spec, *others = model_specs(study)
    if others or not isinstance(spec.name, str) or spec.name not in suited:
        raise InputError(
            f"{name} needs gradients, so its model must be one preset: {' or '.join(suited)}. For "
            "other models use auto, tpe, gp or asha."
        )
    if spec.preprocess is False:
        raise InputError(f"{name} needs scaled numbers. Remove `preprocess: false`.")
    _require_jax(name)
    return spec


def _require_jax(strategy: str) -> None:
    if not (find_spec("jax") and find_spec("optax")):
        raise InputError(f"{strategy} needs JAX here: install prefect-hpo[gradient].")


def _check_in_worker(pool: Pool) -> None:
    try:
        pool.call(lambda work: work.check())
    except SearchError as error:
        raise InputError(str(error).removeprefix("InputError: ")) from None


def _unused_after_steps(options: Mapping[str, Any]) -> list[str]:
    """The options that nothing reads where training is a fixed run of steps."""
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
