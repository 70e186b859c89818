"""Random search (Bergstra and Bengio, 2012)."""

import numpy as np
from pydantic import Field

from prefect_hpo.core.space import Floats, Params
from prefect_hpo.hpo_strategies.history import History
from prefect_hpo.hpo_strategies.sampler import Sampler
from prefect_hpo.study.settings import Settings


class Random(Sampler):
    class Options(Settings):
        sobol: bool = Field(False, description="Spread the draws evenly, by a Sobol sequence")

    options: Options

    def suggest(self, history: History, rng: np.random.Generator) -> Params:
        if not self.options.sobol:
            return self.space.sample(rng)
        point = sobol_point(len(self.space.free), len(history.tried), self.problem.seed)
        return self.space.from_unit(point)


def sobol_point(dimensions: int, index: int, seed: int) -> Floats:
    """Point number `index` of a scrambled Sobol sequence in the unit cube."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(dimensions, rng=seed)
    if index:
        sequence.fast_forward(index)
    return np.asarray(sequence.random(1)[0])
