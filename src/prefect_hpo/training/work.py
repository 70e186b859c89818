"""What a worker is given once, and then runs jobs with."""

from abc import ABC, abstractmethod
from typing import Any

from prefect_hpo.study.jobs import Job, Result


class Work(ABC):
    @abstractmethod
    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        """The job's result and its checkpoint, given its parent's. `None` stands for none."""
