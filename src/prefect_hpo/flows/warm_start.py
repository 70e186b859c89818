"""Starts a search from earlier ones. History only proposes: its scores never rank a trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from prefect_hpo.study.problem import Precedent, Problem
from prefect_hpo.study.space import Params, Space, params_key
from prefect_hpo.tracking.history import PastSearch
from prefect_hpo.tracking.journal import Header

MOST_WINNERS = 3
MOST_PRECEDENTS_A_SEARCH = 200


@dataclass(frozen=True)
class WarmStart:
    """`translate` gives an old configuration under today's names, or `None` if it has no place."""

    space: Space
    translate: Callable[[Header, Params], Params | None]

    def _adapted(self, search: PastSearch, params: Params) -> Params | None:
        translated = self.translate(search.header, params)
        if translated is None or not translated.keys() & self.space.dimensions.keys():
            return None
        return self.space.adapt(translated)

    def applied_to(
        self, problem: Problem, searches: Sequence[PastSearch], trials: int | None
    ) -> Problem:
        """The problem with the searches' winners as starting points, in the order given."""
        winners = (self._adapted(search, search.winner.params) for search in searches)
        distinct = list({params_key(each): each for each in winners if each is not None}.values())
        most = min(MOST_WINNERS, max((trials or 2 * MOST_WINNERS) // 2, 1))
        precedents = [
            Precedent(params, search.ledger.outcome(trial).loss or 0.0, search.run.info.run_id)
            for search in searches
            for trial in search.ledger.ranked()[:MOST_PRECEDENTS_A_SEARCH]
            if (params := self._adapted(search, trial.params)) is not None
        ]
        starts = (*problem.starts, *distinct[:most])
        return replace(problem, starts=starts, precedents=tuple(precedents))
