"""Finds strategies by name, built in or installed, and builds them with their options."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from prefect_hpo.hpo_strategies import (
    automatic,
    early_stopping,
    evolution,
    gradient,
    model_based,
    plain,
)
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.hpo_strategies.strategy import FullBudget, Strategy
from prefect_hpo.study.errors import InputError, unknown
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.settings import Settings

ENTRY_POINT_GROUP = "prefect_hpo.strategies"
DEFAULT_STRATEGY = "auto"


@dataclass(frozen=True)
class Entry:
    """A strategy that is imported only when it is used."""

    name: str
    family: str
    path: str
    summary: str

    def load(self) -> type[Sampler] | type[Strategy]:
        found = resolve_name(self.path)
        if not (isinstance(found, type) and issubclass(found, Sampler | Strategy)):
            raise InputError(f"{self.path} must be a subclass of Sampler or of Strategy.")
        return found

    def options(self, given: Mapping[str, Any]) -> Settings:
        return self.load().Options.parse(given, f"Strategy {self.name!r}")


@cache
def catalog() -> dict[str, Entry]:
    entries = {}
    for package in (automatic, plain, model_based, evolution, early_stopping, gradient):
        family = package.__name__.rpartition(".")[2].replace("_", " ")
        for name, (path, summary) in package.STRATEGIES.items():
            entries[name] = Entry(name, family, f"{package.__name__}.{path}", summary)
    for point in entry_points(group=ENTRY_POINT_GROUP):
        summary = f"From {point.value}"
        entries.setdefault(point.name, Entry(point.name, "installed", point.value, summary))
    return entries


def find(name: str) -> Entry:
    if name not in catalog():
        raise unknown("strategy", name, catalog())
    return catalog()[name]


def split_spec(spec: str | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name and options in `"asha"` or `{"name": "asha", "eta": 3}`."""
    options = {"name": spec} if isinstance(spec, str) else dict(spec)
    if "name" not in options:
        raise InputError("A strategy or sampler with options needs a name, as in {name: tpe}.")
    return str(options.pop("name")), options


def needs_of(spec: str | Mapping[str, Any]) -> str:
    """What a strategy asks of training. A sampler alone asks for whole fits."""
    return getattr(find(split_spec(spec)[0]).load(), "needs", Strategy.needs)


def make_strategy(spec: str | Mapping[str, Any], problem: Problem) -> Strategy:
    name, given = split_spec(spec)
    entry = find(name)
    kind, options = entry.load(), entry.options(given)
    if issubclass(kind, Sampler):
        return FullBudget(problem, kind(problem, options))
    return kind(problem, options)


def make_sampler(spec: str | Mapping[str, Any], problem: Problem) -> Sampler:
    name, given = split_spec(spec)
    entry = find(name)
    kind = entry.load()
    if not issubclass(kind, Sampler):
        samplers = [n for n, each in catalog().items() if issubclass(each.load(), Sampler)]
        raise InputError(
            f"{name!r} sets its own budgets, so it cannot be a sampler. "
            f"Choose from: {', '.join(samplers)}."
        )
    return kind(problem, entry.options(given))
