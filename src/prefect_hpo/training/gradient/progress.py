"""Runs a descent block by block, and keeps the step at which it scored best."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from prefect_hpo.core.jobs import Job, Result

STEPS = "steps"


@dataclass
class Progress:
    """A descent's checkpoint. Step 0 is a candidate too, so descending never scores worse."""

    state: Any
    best: Result
    best_state: Any
    steps: int = 0
    best_steps: int = 0

    @classmethod
    def begin(cls, state: Any, score: Callable[[Any], Result]) -> "Progress":
        return cls(state, score(state), state)

    def run(
        self,
        job: Job,
        block: int,
        patience: int,
        advance: Callable[[Any, int], Any],
        score: Callable[[Any], Result],
    ) -> Result:
        """Descend to the job's budget, unless `patience` blocks in a row have brought no gain."""
        while self.steps < job.budget and self.steps - self.best_steps < patience * block:
            count = min(block, job.budget - self.steps)
            self.state, self.steps = advance(self.state, count), self.steps + count
            result = score(self.state)
            if _loss(result) < _loss(self.best):
                self.best, self.best_state, self.best_steps = result, self.state, self.steps
        return replace(self.best, chosen={STEPS: self.best_steps} if job.last else {})


def _loss(result: Result) -> float:
    return math.inf if result.loss is None or math.isnan(result.loss) else result.loss
