"""Decides whether a challenger becomes champion, on test cases that neither model trained on.

The gate knows nothing of tables or models: it sees only their scores on test cases.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from prefect_hpo.registry.bootstrap import Bootstrap, CaseScores, Estimate, Rival, rival
from prefect_hpo.study.schema import Study

Decision = Literal["first", "better", "refreshed", "rejected", "held", "skipped"]
PROMOTING = ("first", "better", "refreshed")
FRESH_SHARE = 0.1
FRESH_SHARE_IN_TIME = 0.02
WORSE_IN_TIME = 0.9


class Incomparable(Exception):
    """No fair comparison with the champion can be made. The message says why."""


@dataclass(frozen=True)
class Pairing:
    """The challenger and the champion of this `version`, on the same test cases.

    `units` labels each case, alike for those whose errors may go together. `fresh_share` is the
    share of the challenger's training data that is new to the champion.
    """

    version: int
    ours: CaseScores
    theirs: CaseScores
    units: Any
    fresh_share: float
    is_time_ordered: bool


class Challenger(Protocol):
    """A candidate as the gate meets it, with its score on the holdout's `cases`."""

    cases: int
    holdout: Estimate
    dummy_score: float
    beats_dummy: bool

    def pair_with(self, version: int, folder: Path) -> Pairing:
        """Meet the champion whose files are in `folder`, or raise `Incomparable`."""


@dataclass(frozen=True)
class Verdict:
    """The gate's decision, with its reason in words for people."""

    decision: Decision
    reason: str
    champion_score: float | None = None
    rival: Rival | None = None

    @property
    def promotes(self) -> bool:
        return self.decision in PROMOTING


def decide(
    challenger: Challenger,
    version: int,
    study: Study,
    pair: Callable[[], Pairing] | None,
    *,
    pinned: bool = False,
) -> Verdict:
    """The verdict on a new version. `pair` makes it meet the champion, if there is one."""
    scores = f"{challenger.holdout.value:.4g} against {challenger.dummy_score:.4g}"
    if not challenger.beats_dummy:
        rows = f"{challenger.cases:,} holdout rows"
        return Verdict("rejected", f"It does not clearly beat a dummy model ({scores} on {rows}).")
    verdict = Verdict("first", f"It is the first model, and clearly beats a dummy ({scores}).")
    if pair is not None:
        try:
            verdict = compare(pair(), study.margin)
        except Incomparable as cause:
            verdict = Verdict("held", str(cause))
    if pinned or study.promote == "manual":
        cause_of_hold = "A rollback pinned the champion" if pinned else "Promotion is manual"
        verdict = replace(verdict, decision="held", reason=f"{cause_of_hold}. {verdict.reason}")
    if verdict.decision != "held":
        return verdict
    command = f"prefect-hpo promote {shlex.quote(study.name)} {version}"
    return replace(verdict, reason=f"{verdict.reason} To serve this version, run: {command}")


def compare(pairing: Pairing, margin: float) -> Verdict:
    """The verdict by a paired bootstrap. To be `better`, a gain must clearly exceed `margin`."""
    bootstrap, cases = Bootstrap(pairing.units), len(pairing.units)
    ours, theirs = bootstrap.estimate(pairing.ours), bootstrap.estimate(pairing.theirs)
    gain = ours - theirs
    scores = theirs.value, rival(f"champion v{pairing.version}", cases, ours, theirs)
    facts = (
        f"It scores {ours.value:.4g} against {theirs.value:.4g} for version {pairing.version}, "
        f"on {cases:,} rows that neither trained on."
    )
    if gain.value - gain.error() > margin:
        return Verdict("better", f"{facts} The gain is clear.", *scores)
    fresh = pairing.fresh_share
    needed, tolerated = FRESH_SHARE, 0.0
    if pairing.is_time_ordered:
        # Under drift a stale model costs more than a difference that noise can explain.
        needed, tolerated = FRESH_SHARE_IN_TIME, gain.error(WORSE_IN_TIME)
    if gain.value < -tolerated:
        return Verdict("rejected", f"{facts} That is worse.", *scores)
    news = f"{fresh:.0%} of its training rows are new"
    if fresh >= needed:
        how = "no worse" if gain.value >= 0 else "within noise"
        return Verdict("refreshed", f"{facts} That is {how}, and {news}.", *scores)
    above = f" above the margin of {margin:g}" if margin else ""
    return Verdict("rejected", f"{facts} That is no clear gain{above}, and {news}.", *scores)
