"""Finds strategies by name, built in or installed, and builds them with their options."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.core.problem import Needs, Problem
from prefect_hpo.hpo_strategies.sampler import Method, Sampler
from prefect_hpo.hpo_strategies.strategy import FullBudget, Strategy
from prefect_hpo.study.settings import Settings

ENTRY_POINT_GROUP = "prefect_hpo.strategies"
DEFAULT_STRATEGY = "auto"

# By family: each one's module and name, and what it does. Its class is that name in CamelCase.
_BUILT_IN = {
    "automatic": {
        ".auto:auto": (
            "A cost-aware Gaussian process that knows other tables, and a race over folds"
        )
    },
    "plain": {
        ":manual": "Only the configurations listed under `start`",
        ":grid": "Every combination once; ranges are cut into points",
        ":random": "Independent draws from the priors, or a Sobol sequence",
    },
    "model_based": {
        ".tpe:tpe": "Where good trials are dense and bad ones sparse, by Optuna",
        ".gaussian_process:gp": "Bayesian optimisation with a Gaussian process",
        ".ensemble:forest": "Bayesian optimisation with a forest, as in SMAC",
        ".ensemble:ensemble": "A GP, a forest and networks, weighted by their accuracy",
        ".rbf:rbf": "DYCORS: a cubic interpolant, searched near the best trial",
        ".harmonica:harmonica": "Finds the few bits that matter, and fixes them",
        ".precedents:precedent_tree": (
            "Searches the best leaves of a tree of known results, and reports them as rules"
        ),
        ".precedents:precedent_neural": (
            "Descends the input gradient of networks fitted to known results"
        ),
    },
    "evolution": {
        ".steady_state:genetic": "Crosses and mutates the best trials; suits mixed spaces",
        ".steady_state:differential_evolution": (
            "Steps by the differences between good trials (rand/1/bin)"
        ),
        ".cma_es:cma_es": "Adapts a normal distribution to the shape of the good region",
        ".lineage:lineage": "Separate families climb to several distinct optima",
        ".pbt:pbt": "Population-based training: weak members copy strong ones' weights",
    },
    "early_stopping": {
        ".halving:successive_halving": (
            "Trains many trials briefly, and the best of them for longer"
        ),
        ".halving:asha": "Asynchronous successive halving: promotes as results arrive",
        ".halving:hyperband": "Successive halving from each starting budget in turn",
        ".bohb:bohb": "Hyperband that draws new trials from the density of good ones",
        ".dehb:dehb": "Hyperband with a differential-evolution population at each budget",
        ".irace:irace": "Races trials fold by fold, and drops those that a test finds worse",
    },
    "gradient": {
        ":hypergradient": "Descends the validation loss in thousands of hyperparameters at once",
        ":gradient_gp": "Bayesian optimisation that observes gradients too",
        ":self_tuning": (
            "Learns a network's dropout and weight decay in one training run, by a hypernetwork"
        ),
        ":darts": "Learns a network's layers and activations as a softmax mixture",
    },
}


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
    """Every strategy by name: the built-in ones, then those of installed plug-ins."""
    entries = {}
    for family, strategies in _BUILT_IN.items():
        for place, summary in strategies.items():
            module, name = place.split(":")
            where = f"{__package__}.{family}{module}:{name.title().replace('_', '')}"
            entries[name] = Entry(name, family.replace("_", " "), where, summary)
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


def method_of(spec: str | Mapping[str, Any] | None) -> type[Method]:
    """The class that a study's `strategy` names, which declares what it needs."""
    return find(split_spec(spec or DEFAULT_STRATEGY)[0]).load()


def needs_of(spec: str | Mapping[str, Any] | None) -> Needs:
    """What a strategy asks of training. A plug-in may spell it as the member's value."""
    return Needs(method_of(spec).needs)


def checked_spec(spec: str | Mapping[str, Any] | None) -> dict[str, Any]:
    """A study's `strategy` as its name and options, once both are known to be valid."""
    name, options = split_spec(spec or DEFAULT_STRATEGY)
    find(name).options(options)
    return {"name": name, **options}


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
