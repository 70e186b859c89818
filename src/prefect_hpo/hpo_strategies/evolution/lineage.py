"""A search for several distinct optima, one trial at a time or in batches on an island."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Problem, best_first, objective_values, sort_key
from prefect_hpo.core.space import Params, Space, params_key
from prefect_hpo.hpo_strategies.batches import Finished
from prefect_hpo.hpo_strategies.evolution import operators
from prefect_hpo.hpo_strategies.sampler import History, Sampler, params_table
from prefect_hpo.study.settings import Settings

UNIFORM_SPREAD = 1 / math.sqrt(12)
FOUNDERS_PER_PLACE = 3
SHARE_CLUSTERED = 0.75
SHARE_OF_PRECEDENTS = 0.2
MOST_IDLE_GENERATIONS = 10


class Mutation:
    """Mutates at the spreads and frequencies of `reference` rows, which must lie in the space."""

    def __init__(self, space: Space, reference: Sequence[Params] = ()) -> None:
        self.space = space
        self._unordered = operators.unordered(space)
        self._seen = [
            np.array([space.dimensions[n].to_unit(row[n]) for row in reference if n in row])
            for n in space.free
        ]
        self._spreads = np.array([s.std() if len(s) > 1 else UNIFORM_SPREAD for s in self._seen])

    def apply(self, params: Params, weight: float, rng: np.random.Generator) -> Params:
        """A mutant: numbers move `weight` spreads, and choices are redrawn with that chance."""
        point = operators.genes(self.space, params, rng)
        moved = operators.reflect(point + rng.normal(0, weight * self._spreads))
        for index in np.flatnonzero(self._unordered):
            seen = self._seen[index]
            drawn = rng.choice(seen) if len(seen) else rng.random()
            moved[index] = drawn if rng.random() < weight else point[index]
        return self.space.from_unit(moved)


@dataclass(eq=False)
class _Family:
    """One lineage. `records` holds, for each budget, the results that none of its own beats."""

    exploration: float
    head: Params | None = None
    records: dict[int, list[Finished]] = field(default_factory=dict)
    misses: int = 0


class Lineage(Sampler):
    """Dataiku's diverse optimiser: mutation and immigration, but no crossover to blend optima.

    `reference` holds rows of data, whose spreads and frequencies then scale the mutations.
    """

    stateful = True

    class Options(Settings):
        population: int | None = Field(None, ge=2, description="Lineages alive at once")
        exploration: float = Field(0.5, gt=0, le=1, description="The weight w of a new lineage")
        cooling: float = Field(0.75, gt=0, le=1, description="Scales w after a mutant that fails")
        patience: int = Field(12, ge=1, description="Failed mutants in a row that end a lineage")
        immigration: float = Field(0.2, ge=0, lt=1, description="Share renewed each generation")
        optima: int = Field(3, ge=1, description="How many distinct optima to report")

    options: Options

    def __init__(
        self, problem: Problem, options: Options, reference: Sequence[Params] = ()
    ) -> None:
        super().__init__(problem, options)
        self._size = options.population or operators.population_size(problem, 0.6, least=3)
        self._mutation = Mutation(self.space, reference)
        self._living: list[_Family] = []
        self._retired: list[_Family] = []
        self._families: dict[str, _Family] = {}
        self._parents: deque[_Family | None] = deque([None] * FOUNDERS_PER_PLACE * self._size)
        self._warm_starts: deque[Params] | None = None

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        if self._warm_starts is None:
            self._warm_starts = self._best_precedents(history, rng)
        if self._warm_starts:
            self._parents.pop()
            return self._warm_starts.popleft()
        if not self._parents:
            self._parents.extend(self._next_generation(rng))
        family = self._parents.popleft()
        if family is None or family.head is None:
            return self.space.sample(rng)
        mutant = self._mutation.apply(family.head, family.exploration, rng)
        if history.is_new(mutant):
            self._families[params_key(mutant)] = family
        else:
            family.misses += 1
        return mutant

    def generation(self, history: History, rng: np.random.Generator) -> Iterator[Params]:
        """The suggestions up to the next selection, which can be scored in one batch."""
        yield self.suggest(history, rng)
        while self._parents:
            yield self.suggest(history, rng)

    def _best_precedents(self, history: History, rng: np.random.Generator) -> deque[Params]:
        """Earlier searches' distinct optima, to be scored again as founders."""
        evidence = history.evidence(rng)
        rows = np.argsort(evidence.losses[: evidence.borrowed], kind="stable")
        best = rows[: math.ceil(len(rows) * SHARE_OF_PRECEDENTS)]
        ranked = [evidence.params[row] for row in best]
        picked = operators.distinct_best(self.space, ranked, self._size, self.problem.seed)
        return deque(ranked[row] for row in picked if history.is_new(ranked[row]))

    def observe(self, job: Job, result: Result) -> None:
        first, cooling = self.options.exploration, self.options.cooling
        family = self._families.setdefault(params_key(job.params), _Family(first))
        records = family.records.get(job.budget, [])
        if result.loss is None or any(self._dominates(known, result) for _, known in records):
            family.misses += 1
            family.exploration *= cooling
            return
        if records:
            # The step holds steady when one mutant in three improves.
            family.exploration = min(family.exploration / cooling**2, first)
            family.misses = 0
        if records or family.head is None:
            family.head = job.params
        undominated = [each for each in records if not self._dominates(result, each[1])]
        family.records[job.budget] = [*undominated, (job, result)]
        # A founder joins here, as does a lineage that made way before its late record came in.
        if family not in self._living and family not in self._retired:
            self._living.append(family)

    def _dominates(self, first: Result, second: Result) -> bool:
        """Whether `first` is at least as good as `second` in every way."""
        keys = [sort_key(self.problem, each) for each in (first, second)]
        if keys[0][0] or keys[1][0]:
            return keys[0] <= keys[1]
        values = (objective_values(self.problem, each) for each in (first, second))
        return all(one <= other for one, other in zip(*values, strict=True))

    def _next_generation(self, rng: np.random.Generator) -> list[_Family | None]:
        """A parent for each individual to come; `None` stands for a fresh one."""
        self._retired += [each for each in self._living if each.misses >= self.options.patience]
        hopeful = [each for each in self._living if each.misses < self.options.patience]
        places = max(self._size - math.ceil(self.options.immigration * self._size), 1)
        self._living = self._strongest_first(hopeful)[:places]
        # The population is of individuals, so a stronger lineage comes to hold more of it.
        ranks = len(self._living) * rng.random(len(self._living)) ** 2
        extra = [self._living[int(rank)] for rank in ranks]
        return [*self._living, *extra, *[None] * (self._size - len(self._living))]

    def _strongest_first(self, families: list[_Family]) -> list[_Family]:
        """The families by the largest budget reached, and then by their records there."""
        ranked: list[_Family] = []
        for budget in sorted({max(family.records) for family in families}, reverse=True):
            peers = [family for family in families if max(family.records) == budget]
            ranked += dict.fromkeys(family for family, _ in self._records(peers, budget))
        return ranked

    def _records(self, families: list[_Family], budget: int) -> list[tuple[_Family, Finished]]:
        """The families' records at a budget, best first."""
        entries = [(f, record) for f in families for record in f.records.get(budget, ())]
        return [entries[row] for row in best_first(self.problem, [r for _, (_, r) in entries])]

    def optima(self, count: int | None = None) -> list[Finished]:
        """Up to `count` distinct optima within the constraints, best first, at one budget."""
        count = count or self.options.optima
        families = self._retired + self._living
        for budget in sorted({b for family in families for b in family.records}, reverse=True):
            records = [record for _, record in self._records(families, budget)]
            if valid := [each for each in records if not sort_key(self.problem, each[1])[0]]:
                # The weakest have hardly begun to climb, and would take a cluster for nothing.
                valid = valid[: max(count, int(SHARE_CLUSTERED * len(valid)))]
                ranked = [job.params for job, _ in valid]
                picked = operators.distinct_best(self.space, ranked, count, self.problem.seed)
                return [valid[row] for row in picked]
        return []

    def findings(self, history: History) -> dict[str, str]:
        rows = [({"Trial": j.trial, "Loss": r.loss}, j.params) for j, r in self.optima()]
        return {"Distinct optima": params_table(self.space, rows)} if rows else {}


@dataclass(frozen=True)
class Island:
    """Runs `Lineage` a generation at a time, for objectives that are cheap in batches."""

    options: Lineage.Options
    reference: Sequence[Params] = ()

    def evolve(
        self, problem: Problem, evaluate: Callable[[list[Params]], Sequence[Result]], count: int
    ) -> tuple[list[Finished], int]:
        """Up to `count` distinct optima, best first, and how many of `problem.trials` were used.

        The problem's starts found lineages beside the fresh individuals.
        """
        lineage, history = Lineage(problem, self.options, self.reference), History(problem)
        rng, budget = np.random.default_rng(problem.seed), problem.trials or 0
        individuals, idle = iter(problem.starts), 0
        while len(history.tried) < budget and idle < MOST_IDLE_GENERATIONS:
            jobs = []
            for params in individuals:
                number = len(history.tried)
                if number < budget and history.is_new(params):
                    job = Job(number, number, params)
                    # The sampler keeps what it needs of the results, so the history gets none.
                    history.started(job)
                    jobs.append(job)
            results = evaluate([job.params for job in jobs]) if jobs else []
            for job, result in zip(jobs, results, strict=True):
                lineage.observe(job, result)
            idle = 0 if jobs else idle + 1
            individuals = lineage.generation(history, rng)
        return lineage.optima(count), len(history.tried)
