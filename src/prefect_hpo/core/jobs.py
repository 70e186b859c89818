"""What passes between a strategy and the workers, and the events that record it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from prefect_hpo.core.space import Params


@dataclass(frozen=True)
class Job:
    """One bounded step of a trial.

    `budget` is the total reached at the end of the job, not the increment. `folds` is `None` for
    the study's own folds; an index past their count names a fold of a reshuffled repeat.
    `parent` is the job whose checkpoint this one continues, in the same trial or another.
    `last` ends the trial; any other job leaves a checkpoint where training can continue.
    `bars` make the job a race: it goes on past a screen or a fold only while its loss there, or
    its mean over the folds so far, is at most that stage's bar. `None` lets any loss pass.
    """

    number: int
    trial: int
    params: Params
    budget: int = 1
    folds: tuple[int, ...] | None = None
    parent: int | None = None
    last: bool = True
    bars: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class Result:
    """A job's outcome. Lower loss is better; a job that failed or was stopped has none.

    `fold_losses` follows the order of the job's folds. `curve` holds (iterations, loss) pairs.
    `measures` holds what objectives and constraints refer to, such as a prediction time.
    A job that `lost` its race has only its first folds. `screens` are losses on samples of the
    first fold's rows. `chosen` holds parameters that training settled, such as an iteration count.
    `gradient` holds the loss's slope in each parameter, where that is known.
    `details` is plain data for the plan to read after the search.
    """

    loss: float | None = None
    fold_losses: tuple[float, ...] = ()
    seconds: float = 0.0
    curve: tuple[tuple[int, float], ...] = ()
    measures: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    stopped: bool = False
    lost: bool = False
    screens: tuple[float, ...] = ()
    chosen: Params = field(default_factory=dict)
    gradient: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


class Work(ABC):
    """How a job is trained. A worker is given this once, and knows no more of the search."""

    @abstractmethod
    def run(self, job: Job, checkpoint: Any) -> tuple[Result, Any]:
        """The job's result and its checkpoint, given its parent's. `None` stands for none."""

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        """A configuration as the user's estimator or function takes it."""
        return dict(params)


@dataclass(frozen=True)
class Asked:
    """A job was handed out; by the loop, not the strategy, if it is `closing`."""

    job: Job
    at: float
    closing: bool = False


@dataclass(frozen=True)
class Scored:
    """A job's result came back."""

    number: int
    result: Result
    at: float


@dataclass(frozen=True)
class Told:
    """The strategy learned a job's result, and dropped these trials."""

    number: int
    dropped: tuple[int, ...]
    at: float


@dataclass(frozen=True)
class Ended:
    """The search ended. Trials that were still open take their final state."""

    reason: str
    at: float


Event = Asked | Scored | Told | Ended
