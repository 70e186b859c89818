"""Moves the aliases: as the gate decides for a new version, or as a person asks."""

from functools import partial
from typing import cast

from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.registry.challenger import Challenger
from prefect_hpo.registry.champion import load_champion
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.registry.gate import Decision, Verdict, decide
from prefect_hpo.registry.probe import load_probe
from prefect_hpo.registry.versions import (
    CHALLENGER,
    CHAMPION,
    PINNED_TAG,
    REPLACED_TAG,
    Registry,
)
from prefect_hpo.study.errors import InputError, SearchError
from prefect_hpo.study.schema import Study

MOST_ATTEMPTS = 5


def run_gate(
    registry: Registry, version: ModelVersion, challenger: Challenger, study: Study
) -> tuple[Verdict, int | None]:
    """The verdict, and the champion's version once it has taken effect."""
    number = int(version.version)
    with registry.lock():
        for _ in range(MOST_ATTEMPTS):
            champion = registry.aliased(CHAMPION)
            if champion and int(champion.version) == number and "hpo.decision" in champion.tags:
                return _recorded_verdict(champion), number  # A resumed search got this far before.
            loader = partial(load_champion, registry, champion, version) if champion else None
            pinned = champion is not None and PINNED_TAG in champion.tags
            verdict = decide(challenger, number, study, loader, pinned=pinned)
            facts = {f"hpo.{k}": v for k, v in vars(verdict).items() if k != "rival"}
            registry.describe(version, verdict.reason, facts)
            if not verdict.promotes:
                registry.set_alias(CHALLENGER, version)
                champion = registry.aliased(CHAMPION)
                return verdict, int(champion.version) if champion else None
            if registry.crown(version, champion):
                return verdict, number
        error = _kept_changing(registry)
        registry.describe(version, str(error), {"hpo.decision": "held", "hpo.reason": error})
        registry.set_alias(CHALLENGER, version)
        champion = registry.aliased(CHAMPION)
        return Verdict("held", str(error)), int(champion.version) if champion else None


def _recorded_verdict(version: ModelVersion) -> Verdict:
    tags = version.tags
    score = float(tags["hpo.champion_score"]) if "hpo.champion_score" in tags else None
    return Verdict(cast(Decision, tags["hpo.decision"]), tags["hpo.reason"], score)


def promote_version(registry: Registry, reference: str) -> int:
    """Make a version the champion whatever the gate said, and end a pin."""
    version = registry.version(reference)
    _try_in_fresh_process(registry, version)
    with registry.lock():
        for _ in range(MOST_ATTEMPTS):
            if registry.crown(version, registry.aliased(CHAMPION)):
                return int(version.version)
    raise _kept_changing(registry)


def roll_back(registry: Registry) -> int:
    """Restore the version that the champion replaced, and pin it."""
    champion = registry.version(CHAMPION)
    remedy = "Choose a version with `prefect-hpo promote`."
    if (number := champion.tags.get(REPLACED_TAG)) is None:
        raise InputError(
            f"Version {champion.version} of {registry.name!r} replaced no champion that "
            f"prefect-hpo knows of, so there is none to restore. {remedy}"
        )
    try:
        previous = registry.version(number)
    except InputError:
        raise InputError(
            f"The previous champion, version {number}, was deleted. {remedy}"
        ) from None
    _try_in_fresh_process(registry, previous)
    with registry.lock():
        # Trying again would undo a promotion that the person has not seen.
        if not registry.restore(previous, champion):
            raise SearchError(
                f"The champion of {registry.name!r} changed during the rollback, so nothing was "
                "moved. Check `prefect-hpo status`, and roll back again if need be."
            )
    return int(previous.version)


def _kept_changing(registry: Registry) -> SearchError:
    return SearchError(
        f"Another machine kept moving the champion of {registry.name!r}. Once it has stopped, "
        "choose a version with `prefect-hpo promote`."
    )


def _try_in_fresh_process(registry: Registry, version: ModelVersion) -> None:
    try:
        with FreshProcess() as fresh, registry.downloaded(version) as folder:
            fresh.try_model(folder, *load_probe(folder))
    except Exception as error:
        cause = error if isinstance(error, SearchError) else "Its files could not be fetched."
        raise SearchError(
            f"The champion stays as it is, since version {version.version} does not work here. "
            f"{cause}"
        ) from error
