"""The study's models, from presets, import paths or objects, and the one space over them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.space import Choice, Dimension, Params, Range, Space, label
from prefect_hpo.study.estimators import (
    declares_categories,
    offers,
    parts_of,
    refers_to_columns,
    unfitted_copy,
)
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.parameters import other_spellings, require_parameters, takes_whole_numbers
from prefect_hpo.study.presets import PRESETS, Encoding, Preset
from prefect_hpo.study.schema import Study
from prefect_hpo.study.settings import Settings
from prefect_hpo.study.space_spec import parse_space

MODEL_KEY = "model"


class ModelSpec(Settings):
    name: Any
    space: dict[str, Any] | None = None
    preprocess: bool | None = None


@dataclass(frozen=True)
class Model:
    """An unfitted estimator. `defaults` holds the values of parameters that a search leaves.

    One that `keeps_places` gets a frame with each of the user's columns where the user had it.
    """

    name: str
    estimator: Any
    encoding: Encoding
    space: Space
    defaults: dict[str, Any]
    preset: Preset | None = None
    has_default_space: bool = False
    keeps_places: bool = False
    notes: tuple[str, ...] = ()
    settled: dict[str, Any] = field(default_factory=dict)
    """What was set on the estimator that the user did not ask for, and that shapes its fit."""


class ModelChoice:
    """One space over models. Of several, `model` picks one, and names are `<model>.<name>`."""

    def __init__(self, models: list[Model]) -> None:
        self.models = {model.name: model for model in models}
        self.space = models[0].space if len(models) == 1 else self._joined_space()

    def _joined_space(self) -> Space:
        dimensions: dict[str, Dimension] = {MODEL_KEY: Choice(list(self.models))}
        conditions = {}
        for model in self.models.values():
            for name, dimension in model.space.dimensions.items():
                parents = self.qualify(model, model.space.conditions[name])
                dimensions[f"{model.name}.{name}"] = dimension
                conditions[f"{model.name}.{name}"] = {**parents, MODEL_KEY: [model.name]}
        return Space(dimensions, conditions)

    def qualify(self, model: Model, own: Mapping[str, Any]) -> dict[str, Any]:
        """A model's own parameters under the names that the joined space uses."""
        if len(self.models) == 1:
            return dict(own)
        return {MODEL_KEY: model.name} | {f"{model.name}.{n}": value for n, value in own.items()}

    def pick(self, params: Params) -> tuple[Model, dict[str, Any]]:
        """The model that a configuration names, and the arguments for its `set_params`."""
        if len(self.models) == 1:
            return next(iter(self.models.values())), self.space.resolve(params)
        model = self.models[str(params[MODEL_KEY])]
        own = {n.removeprefix(f"{model.name}."): v for n, v in params.items() if n != MODEL_KEY}
        return model, model.space.resolve(own)

    def named_in(self, start: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        """The model and own parameters of a starting point as users write it."""
        own = dict(start)
        name = own.pop(MODEL_KEY, None) if len(self.models) > 1 else next(iter(self.models))
        if name not in self.models:
            raise unknown("`model` of a starting point:", name, self.models)
        return self.models[name], own


def model_specs(study: Study) -> list[ModelSpec]:
    """The study's models as a list, with import paths replaced by what they name."""
    items = study.model if isinstance(study.model, list | tuple) else [study.model]
    if not items:
        raise InputError(f"`model` is empty. Name at least one, such as {next(iter(PRESETS))}.")
    specs = []
    for item in items:
        spec = ModelSpec.parse(item if isinstance(item, Mapping) else {"name": item}, "model")
        if not (isinstance(spec.name, str) and spec.name in PRESETS):
            spec = spec.model_copy(update={"name": _estimator(spec.name, study.code)})
        specs.append(spec)
    return specs


def _estimator(given: Any, code: LocalCode) -> Any:
    if isinstance(given, str) and not {".", ":"} & set(given):
        raise unknown("model", given, PRESETS)
    found = code.load(given) if isinstance(given, str) else given
    try:
        is_maker = isinstance(found, type) or not hasattr(found, "fit")
        with code.running():
            estimator = unfitted_copy(found() if is_maker else found)
        get_tags(estimator)
    except Exception as error:
        raise InputError(
            f"The model {label(given)!r} is not a usable scikit-learn estimator: {error}"
        ) from None
    if not offers(estimator, "predict"):
        raise InputError(
            f"The model {label(given)!r} cannot predict. Use a classifier or regressor."
        )
    return estimator


def takes_raw_columns(spec: ModelSpec) -> bool:
    """Whether the model does its own preprocessing, as one that holds a Pipeline is taken to."""
    if spec.preprocess is not None or isinstance(spec.name, str):
        return spec.preprocess is False
    has_steps = any(isinstance(part, Pipeline | ColumnTransformer) for part in parts_of(spec.name))
    return has_steps or declares_categories(spec.name)


def counts_columns(spec: ModelSpec, study: Study) -> bool:
    """Whether a setting refers to the table's columns, so that none may be left out."""
    given = {} if isinstance(spec.name, str) else spec.name.get_params()
    return refers_to_columns({**given, **(study.space or {}), **(spec.space or {})})


def build_models(
    specs: list[ModelSpec], study: Study, *, classifies: bool, rows: int, width: int
) -> ModelChoice:
    """The models for a task. The smallest training fold's `rows` and `width` bound spaces."""
    models: list[Model] = []
    for spec in specs:
        if isinstance(spec.name, str):
            model = _from_preset(spec.name, classifies, rows, width)
        else:
            model = _from_estimator(spec.name)
        if takes_raw_columns(spec):
            model = replace(model, encoding="raw")
        if spec.space is not None or study.space is not None:
            model = with_space(model, {**(study.space or {}), **(spec.space or {})})
        if any(other.name == model.name for other in models):
            model = replace(model, name=f"{model.name}_{len(models) + 1}")
        before = (type(model.estimator)() if model.preset else model.estimator).get_params()
        _make_repeatable(model, study)
        models.append(replace(model, settled=_changes(model, before)))
    return ModelChoice(models)


def with_space(model: Model, spec: Mapping[str, Any]) -> Model:
    """The model with a space of the user's. What that leaves out keeps the preset's value."""
    estimator = model.estimator
    require_parameters(model.name, estimator, spec)
    if model.preset:
        known, searched = estimator.get_params(), set(spec)
        searched.update(*(other_spellings(estimator, name) for name in spec))
        first = model.preset.first
        left = {name: first[name] for name in first if name in known and name not in searched}
        estimator = clone(estimator).set_params(**left)
    guessed: list[str] = []
    space = parse_space(spec, partial(_is_whole, estimator, guessed))
    notes = [
        f"{name} is searched in whole numbers. For fractions, set `type: float`."
        for name in guessed
    ]
    return replace(
        model,
        estimator=estimator,
        space=space,
        has_default_space=False,
        keeps_places=model.keeps_places or refers_to_columns(spec),
        notes=tuple(notes),
    )


def _is_whole(estimator: Any, guessed: list[str], name: str, high: float, as_written: bool) -> bool:
    if (is_whole := takes_whole_numbers(estimator, name, high)) is not None:
        return is_whole
    if as_written and high > 1:
        guessed.append(name)
    return name in guessed


def space_of(estimator: Any, spec: Mapping[str, Any], names: Mapping[str, str]) -> Space:
    """A space over an estimator's parameters, which `names` gives for its keys."""
    return parse_space(spec, lambda key, *range_: _is_whole(estimator, [], names[key], *range_))


def _from_estimator(estimator: Any) -> Model:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    encoding: Encoding = "one_hot" if get_tags(estimator).input_tags.allow_nan else "filled"
    name, defaults = type(last).__name__, estimator.get_params()
    return Model(name, estimator, encoding, Space({}), defaults, keeps_places=True)


def _from_preset(name: str, classifies: bool, rows: int, width: int) -> Model:
    preset = PRESETS[name]
    if preset.extra and find_spec(preset.extra) is None:
        raise InputError(f"The {name} preset needs an extra: install prefect-hpo[{preset.extra}].")
    estimator = resolve_name(preset.classifier if classifies else preset.regressor)
    estimator = estimator(**preset.fixed)
    spec = preset.space if classifies else preset.regressor_space or preset.space
    defaults = estimator.get_params() | preset.first
    space = parse_space(spec)
    if "n_neighbors" in spec:
        fitting = Range(1, min(spec["n_neighbors"]["high"], rows), log=True, integer=True)
        space = Space({**space.dimensions, "n_neighbors": fitting})
    # These two defaults are words; the search starts from the numbers that they stand for.
    if defaults.get("max_features") == "sqrt":
        defaults["max_features"] = width**-0.5
    if defaults.get("gamma") == "scale":
        defaults["gamma"] = 1 / width
    return Model(name, estimator, preset.encoding, space, defaults, preset, True)


def _changes(model: Model, before: Mapping[str, Any]) -> dict[str, Any]:
    # An estimator that the user left unseeded is meant to vary.
    ignored = (
        ("verbose",) if model.preset and model.preset.is_random else ("verbose", "random_state")
    )
    return {
        name: value
        for name, value in model.estimator.get_params().items()
        if isinstance(value, int | float) and repr(value) != repr(before.get(name))
        if not name.endswith(ignored)
    }


def _make_repeatable(model: Model, study: Study) -> None:
    """Seeds the estimator, and keeps it from drawing a validation set across time."""
    params = model.estimator.get_params()
    for name, value in params.items():
        own_name, searched = name.rpartition("__")[2], model.space.dimensions.get(name)
        if own_name == "random_state" and value is None:
            model.estimator.set_params(**{name: study.seed})
        if study.data.time is None:
            continue
        if own_name == "early_stopping":
            shuffles = value is True or (searched and any(map(searched.contains, (True, "auto"))))
            model.estimator.set_params(**{name: False})
        else:
            # Without that switch, as in GradientBoosting, a patience turns early stopping on.
            has_switch = f"{name.removesuffix(own_name)}early_stopping" in params
            shuffles = own_name == "n_iter_no_change" and not has_switch and (value or searched)
        if shuffles:
            raise InputError(
                f"{name} scores on shuffled rows, so with data.time it would train on the "
                "future. Turn it off, and search the number of iterations."
            )
