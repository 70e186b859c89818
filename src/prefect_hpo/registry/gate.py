"""Decides whether a challenger becomes champion, on test cases that neither model trained on.

The gate knows nothing of tables or models: it sees only their scores on test cases.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

from prefect_hpo.core.text import counted
from prefect_hpo.registry.bootstrap import Bootstrap, CaseScores, Estimate, Rival, rival
from prefect_hpo.study.schema import Study

Decision = Literal["first", "better", "refreshed", "rejected", "held", "skipped"]
PROMOTING = ("first", "better", "refreshed")
MANUAL = "Promotion is manual"
LEAST_NEW_SHARE = 0.02
WORSE_IN_TIME = 0.9


class Incomparable(Exception):
    """No fair comparison with the champion can be made. The message says why."""


@dataclass(frozen=True)
class News:
    """The `share` of rows that are new to the champion, and the count of `corrected` labels.

    The data `has_shifted` if a break in it has lasted, or sound rows show the champion degraded.
    """

    share: float = 0.0
    corrected: int = 0
    other_inputs: bool = False
    has_shifted: bool = False

    @property
    def is_enough(self) -> bool:
        return (
            self.share >= LEAST_NEW_SHARE
            or self.corrected > 0
            or self.other_inputs
            or self.has_shifted
        )

    def __str__(self) -> str:
        if self.other_inputs:
            return "the inputs have changed"
        labels = f", besides {counted(self.corrected, 'corrected label')}" if self.corrected else ""
        return f"{self.share:.0%} of the rows are new or gone{labels}"


@dataclass(frozen=True)
class Pairing:
    """The challenger and the champion of this `version`, on the same test cases.

    `units` labels each case, alike for those whose errors may go together. If `refitted`, the
    champion's recipe was trained on the challenger's rows, and so could be served in its place.
    """

    version: int
    ours: CaseScores
    theirs: CaseScores
    units: Any
    news: News
    is_time_ordered: bool
    refitted: bool = False

    @cached_property
    def estimates(self) -> tuple[Estimate, Estimate]:
        bootstrap = Bootstrap(self.units)
        ours = bootstrap.estimate(self.ours)
        return ours, ours if self.theirs is self.ours else bootstrap.estimate(self.theirs)


class Challenger(Protocol):
    """A candidate as the gate meets it, with its score on the holdout's `cases`.

    `doubt` says what is suspect about its data, if anything is.
    """

    cases: int
    holdout: Estimate
    dummy_score: float
    beats_dummy: bool
    doubt: str | None

    def pair_with(self, version: int, fetch: Callable[[], Path]) -> Pairing:
        """Meet the champion, whose files `fetch` gives, or raise `Incomparable`."""


@dataclass(frozen=True)
class Verdict:
    """The gate's decision, with its reason in words for people.

    If it `keeps_recipe`, the version to serve is the champion's recipe, fitted anew.
    """

    decision: Decision
    reason: str
    champion_score: float | None = None
    rival: Rival | None = None
    keeps_recipe: bool = False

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
    verdict = _on_merit(challenger, study, pair)
    if (pinned or study.promote == "manual") and (challenger.beats_dummy or verdict.promotes):
        cause_of_hold = "A rollback pinned the champion" if pinned else MANUAL
        verdict = replace(verdict, decision="held", reason=f"{cause_of_hold}. {verdict.reason}")
    if verdict.decision != "held":
        return verdict
    command = f"prefect-hpo promote {shlex.quote(study.name)} {version}"
    return replace(verdict, reason=f"{verdict.reason} To serve this version, run: {command}")


def _on_merit(challenger: Challenger, study: Study, pair: Callable[[], Pairing] | None) -> Verdict:
    if challenger.doubt:
        return Verdict("held", challenger.doubt)
    scores = f"{challenger.holdout.value:.4g} against {challenger.dummy_score:.4g}"
    rows = f"{challenger.cases:,} holdout rows"
    useless = Verdict("rejected", f"It does not clearly beat a dummy model ({scores} on {rows}).")
    if pair is None:
        first = Verdict("first", f"It is the first model, and clearly beats a dummy ({scores}).")
        return first if challenger.beats_dummy else useless
    try:
        pairing = pair()
    except Incomparable as cause:
        return Verdict("held", str(cause)) if challenger.beats_dummy else useless
    # After a shift no fit on the past beats a dummy, and only one on the newest rows can help.
    news = pairing.news
    follows_drift = (
        (pairing.is_time_ordered or news.has_shifted) and pairing.refitted and news.is_enough
    )
    return compare(pairing, study.margin) if challenger.beats_dummy or follows_drift else useless


def compare(pairing: Pairing, margin: float) -> Verdict:
    """The verdict by a paired bootstrap. To be `better`, a gain must clearly exceed `margin`."""
    (ours, theirs), cases, news = pairing.estimates, len(pairing.units), pairing.news
    gain = ours - theirs
    scores = theirs.value, rival(f"champion v{pairing.version}", cases, ours, theirs)
    other = f"the recipe of version {pairing.version} fitted on the same rows"
    facts = (
        f"It scores {ours.value:.4g} against {theirs.value:.4g} for "
        f"{other if pairing.refitted else f'version {pairing.version}'}, "
        f"on {cases:,} rows that neither trained on."
    )
    if pairing.theirs is pairing.ours:
        score = f"{ours.value:.4g} on {cases:,} holdout rows"
        facts = f"It is the recipe of version {pairing.version}, and scores {score}."
    if gain.value - gain.error() > margin:
        return Verdict("better", f"{facts} The gain is clear.", *scores)
    if pairing.refitted and news.is_enough and gain.value < 0:
        kept = f"That recipe stays, and was fitted anew since {news}."
        return Verdict("refreshed", f"{facts} {kept}", *scores, keeps_recipe=True)
    # Under drift a stale model costs more than a difference that noise can explain.
    is_stale = pairing.is_time_ordered and not pairing.refitted
    if gain.value < -(gain.error(WORSE_IN_TIME) if is_stale else 0.0):
        return Verdict("rejected", f"{facts} That is worse.", *scores)
    if news.is_enough:
        how = "no worse" if gain.value >= 0 else "within noise"
        return Verdict("refreshed", f"{facts} That is {how}, and {news}.", *scores)
    above = f" above the margin of {margin:g}" if margin else ""
    return Verdict("rejected", f"{facts} That is no clear gain{above}, and {news}.", *scores)
