"""Manual search: the study's starting points, and nothing more."""

import numpy as np

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Problem
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings


class Manual(Sampler):
    bounded = True
    starts_only = True

    def __init__(self, problem: Problem, options: Settings) -> None:
        super().__init__(problem, options)
        self.size = len(problem.starts)
        if not problem.starts:
            raise InputError(
                "The manual strategy has nothing to try. List configurations under `start`, "
                "as in start: [{max_depth: 3}, {max_depth: 8}]."
            )

    def suggest(self, history: History, rng: np.random.Generator) -> None:
        return None
