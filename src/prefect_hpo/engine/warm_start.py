"""Starts a search from earlier ones. History only proposes: its scores never rank a trial."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from prefect_hpo.core.problem import Precedent, Problem
from prefect_hpo.core.space import Params, Space, params_key
from prefect_hpo.engine.fingerprint import is_same_study
from prefect_hpo.study.models import MODEL_KEY, ModelChoice
from prefect_hpo.study.schema import Study
from prefect_hpo.tracking.history import CUT_SHORT, PastSearch
from prefect_hpo.tracking.journal import Header

MOST_WINNERS = 3
MOST_WINNERS_IF_SHORT = 2
MOST_PRECEDENTS_A_SEARCH = 200
SHORT_RETUNE_SHARE = 0.04
LEAST_SHORT_RETUNE_TRIALS = 2
MOST_GROWTH_IF_SHORT = 2
MOST_SHORT_IN_A_ROW = 8


@dataclass(frozen=True)
class WarmStart:
    """Carries earlier searches into today's space.

    `translate` gives an old configuration under today's names, or `None` if it has no place.
    """

    space: Space
    translate: Callable[[Header, Params], Params | None]

    def applied_to(
        self, problem: Problem, searches: Sequence[PastSearch], *, is_short: bool = False
    ) -> Problem:
        """The problem with the searches' winners as starting points, in the order given."""
        given = (self._translated(search, search.winner.params) for search in searches)
        winners = [self.space.adapt(each) for each in given if each is not None]
        distinct = list({params_key(each): each for each in winners}.values())
        # Half of a small budget is kept for new configurations.
        most = MOST_WINNERS_IF_SHORT if is_short else MOST_WINNERS
        most = min(most, max((problem.trials or 2 * most) // 2, 1))
        precedents = [each for search in searches for each in self._precedents(search)]
        starts = (*problem.starts, *distinct[:most])
        return replace(problem, starts=starts, precedents=(*problem.precedents, *precedents))

    def _translated(self, search: PastSearch, params: Params) -> Params | None:
        translated = self.translate(search.header, params)
        return translated if translated and translated.keys() & self.space.dimensions else None

    def _precedents(self, search: PastSearch) -> Iterator[Precedent]:
        """Trials that today's space holds. Moved into it, a trial would keep a loss not its own."""
        ranked = search.ledger.ranked()
        for trial in ranked[:: len(ranked) // (MOST_PRECEDENTS_A_SEARCH + 1) + 1]:
            if (given := self._translated(search, trial.params)) is None:
                continue
            dimensions = self.space.dimensions
            params = self.space.adapt(given)
            if all(dimensions[name].contains(given[name]) for name in params if name in given):
                loss = search.ledger.result_of(trial).loss or 0.0
                yield Precedent(params, loss, search.run.info.run_id)


def for_models(models: ModelChoice, header: Header, params: Params) -> Params | None:
    """A configuration from a search of other models or spaces, under the names of `models`."""
    name, own = header.models[0], dict(params)
    if len(header.models) > 1:
        name = str(own.pop(MODEL_KEY))
        own = {key.removeprefix(f"{name}."): value for key, value in own.items()}
    if (model := models.models.get(name)) is None:
        return None
    if header.count_parameter:
        own[header.count_parameter] = header.resource.high
    # A parameter that was not searched then was at its default.
    return models.qualify(model, {**model.space.adapt({**model.defaults, **own}), **own})


def wear_after(searches: Sequence[PastSearch], new_share: float) -> float:
    """How far the table has turned over since the last full search. Above 1, the next is due."""
    last = max(searches, key=lambda search: search.header.started, default=None)
    is_short = last is not None and last.ledger.end_reason in CUT_SHORT
    return (last.header.wear if last and is_short else 0.0) + max(
        new_share, 1 / MOST_SHORT_IN_A_ROW
    )


def settling_trials(
    study: Study, fingerprint: Mapping[str, str], rows: int, searches: Sequence[PastSearch]
) -> int | None:
    """The trials without a clear gain that end a retune, or `None` if it must search in full.

    Only a repeat of a full search may be short: the same settings, on a table of a like size.
    """
    if not study.short_retunes or study.objectives or study.budget.patience:
        return None
    for search in searches:
        header, ledger = search.header, search.ledger
        is_alike = header.data is not None and rows <= MOST_GROWTH_IF_SHORT * header.data.rows
        if is_alike and is_same_study(header, fingerprint) and ledger.end_reason not in CUT_SHORT:
            whole_trials = ledger.counts["complete"]
            return max(round(SHORT_RETUNE_SHARE * whole_trials), LEAST_SHORT_RETUNE_TRIALS)
    return None
