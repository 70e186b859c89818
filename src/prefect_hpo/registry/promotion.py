"""Puts a new version through the gate, and moves the aliases as it decides."""

from mlflow.entities.model_registry import ModelVersion

from prefect_hpo.registry.challenger import Challenger
from prefect_hpo.registry.gate import Champion, Verdict, compare
from prefect_hpo.registry.packaging import Lineage
from prefect_hpo.registry.versions import CHALLENGER, CHAMPION, Registry, load_tuned_model
from prefect_hpo.study.schema import Study


def run_gate(
    registry: Registry, version: ModelVersion, challenger: Challenger, study: Study
) -> tuple[Verdict, int | None]:
    """The verdict, and the champion's version once it has taken effect."""
    with registry.lock():
        champion = registry.aliased(CHAMPION)
        verdict = _decide(registry, champion, challenger, study)
        tags = {"hpo.decision": verdict.decision, "hpo.reason": verdict.reason}
        registry.describe(version, verdict.reason, tags)
        if verdict.promotes:
            registry.crown(version, champion)
            return verdict, int(version.version)
        registry.set_alias(CHALLENGER, version)
        return verdict, None if champion is None else int(champion.version)


def _decide(
    registry: Registry, champion: ModelVersion | None, challenger: Challenger, study: Study
) -> Verdict:
    scores = f"{challenger.holdout.value:.4g} against {challenger.dummy_score:.4g}"
    if not challenger.beats_dummy:
        return Verdict("rejected", f"It does not clearly beat a dummy model ({scores}).")
    if study.promote == "manual":
        return Verdict("held", "The study says `promote: manual`.")
    if champion is None:
        return Verdict("first", f"It is the first model, and clearly beats a dummy ({scores}).")
    try:
        with registry.downloaded(champion) as folder:
            loaded = Champion(int(champion.version), load_tuned_model(folder), Lineage.load(folder))
        return compare(challenger, loaded, study.margin)
    except Exception as error:
        return Verdict("held", f"Version {champion.version} cannot be scored: {error}")
