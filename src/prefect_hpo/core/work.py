"""How a job is trained: the one thing that workers know of a kind of search."""

from abc import ABC, abstractmethod
from typing import Any

from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.space import Params


class Work(ABC):
    """What a worker is given once, and then runs jobs with."""

    @abstractmethod
    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        """The job's result and its checkpoint, given its parent's. `None` stands for none."""

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        """A configuration as the user's estimator or function takes it."""
        return dict(params)
