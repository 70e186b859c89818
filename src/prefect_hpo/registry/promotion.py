"""Moves the aliases: as the gate decides for a new version, or as a person asks."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import cast

from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.tags import Tag
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.registry.gate import Challenger, Decision, Incomparable, Pairing, Verdict, decide
from prefect_hpo.registry.packaging import RECORD_FILE, load_probe
from prefect_hpo.registry.versions import CHALLENGER, CHAMPION, Registry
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
            if champion and int(champion.version) == number and Tag.DECISION in champion.tags:
                return _recorded_verdict(champion), number  # A resumed search got this far before.
            pair = partial(_pair, registry, challenger, champion, version) if champion else None
            pinned = champion is not None and Tag.PINNED in champion.tags
            verdict = decide(challenger, number, study, pair, pinned=pinned)
            facts = {
                Tag.DECISION: verdict.decision,
                Tag.REASON: verdict.reason,
                Tag.CHAMPION_SCORE: verdict.champion_score,
            }
            registry.describe(version, verdict.reason, facts)
            if not verdict.promotes:
                registry.set_alias(CHALLENGER, version)
                champion = registry.aliased(CHAMPION)
                return verdict, int(champion.version) if champion else None
            if registry.crown(version, champion):
                return verdict, number
        error = _kept_changing(registry)
        registry.describe(version, str(error), {Tag.DECISION: "held", Tag.REASON: error})
        registry.set_alias(CHALLENGER, version)
        champion = registry.aliased(CHAMPION)
        return Verdict("held", str(error)), int(champion.version) if champion else None


def _pair(
    registry: Registry, challenger: Challenger, champion: ModelVersion, newest: ModelVersion
) -> Pairing:
    def fetch() -> Path:
        try:
            return files.enter_context(registry.downloaded(champion))
        except Exception as error:
            # `newest` was uploaded a moment ago, so failing to reach its files means an outage.
            is_up = registry.lists_file(newest, RECORD_FILE)
            if not is_up or registry.lists_file(champion, RECORD_FILE):
                raise SearchError(
                    f"Version {newest.version} is registered, but MLflow did not deliver the "
                    f"champion to compare it with ({type(error).__name__}). No alias was moved. "
                    "Run the study again once MLflow is back."
                ) from None
            raise Incomparable(
                f"The files of the champion, version {champion.version}, are gone or out of reach."
            ) from None

    with ExitStack() as files:
        return challenger.pair_with(int(champion.version), fetch)


def _recorded_verdict(version: ModelVersion) -> Verdict:
    tags = version.tags
    score = float(tags[Tag.CHAMPION_SCORE]) if Tag.CHAMPION_SCORE in tags else None
    return Verdict(cast(Decision, tags[Tag.DECISION]), tags[Tag.REASON], score)


def promote_version(registry: Registry, reference: str) -> int:
    """Make a version the champion whatever the gate said, and end a pin."""
    version = registry.version(reference)
    _try_in_fresh_process(registry, version)
    with registry.lock():
        for _ in range(MOST_ATTEMPTS):
            if registry.crown(version, registry.aliased(CHAMPION)):
                return int(version.version)
    raise _kept_changing(registry)


def roll_back(registry: Registry, beaten: ModelVersion | None = None) -> int:
    """Restore the version that the champion replaced, and pin it.

    If a check found the champion `beaten`, no person has decided, and nothing is pinned.
    """
    champion = beaten or registry.version(CHAMPION)
    remedy = "Choose a version with `prefect-hpo promote`."
    if not (earlier := registry.earlier_champions(champion)):
        raise InputError(
            f"Version {champion.version} of {registry.name!r} replaced no champion that "
            f"prefect-hpo knows of, so there is none to restore. {remedy}"
        )
    try:
        previous = registry.version(str(earlier[0]))
    except InputError:
        cause = f"The previous champion, version {earlier[0]}, was deleted."
        raise InputError(f"{cause} {remedy}") from None
    _try_in_fresh_process(registry, previous)
    with registry.lock():
        # Trying again would undo a promotion that the person has not seen.
        if not registry.restore(previous, champion, pins=beaten is None):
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
