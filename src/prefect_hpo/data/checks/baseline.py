"""What a registered version knows of its table, and how it does on a later one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from prefect_hpo.core.space import Floats
from prefect_hpo.data.checks.findings import Sign
from prefect_hpo.data.checks.label_signs import BEYOND_CHANCE, fisher
from prefect_hpo.data.checks.probe import agreement, squared_errors
from prefect_hpo.data.checks.profile import Profile
from prefect_hpo.data.identity import Hashes
from prefect_hpo.data.known_rows import KnownRows
from prefect_hpo.data.portable.columns import Schema
from prefect_hpo.data.splits import Rows

MOST_ERROR_RISE = 1.25
PERIODS = 4


class UsualFit(BaseModel):
    """How a model did on `rows` that it never saw. `error` is squared, and `worst` a period's."""

    rows: int
    agreement: float
    error: float
    error_spread: float
    worst_error: float
    worst_agreement: float

    @classmethod
    def of(cls, guesses: Floats, truth: Floats) -> "UsualFit":
        errors = squared_errors(guesses, truth)
        periods = np.array_split(np.arange(len(truth)), min(PERIODS, len(truth)))
        return cls(
            rows=len(truth),
            agreement=agreement(guesses, truth),
            error=float(errors.mean()),
            error_spread=float(errors.std()),
            worst_error=max(float(errors[each].mean()) for each in periods),
            worst_agreement=min(agreement(guesses[each], truth[each]) for each in periods),
        )

    def misfit(self, guesses: Floats, truth: Floats) -> str | None:
        """How the model does clearly worse on rows of the same times as before, if it does."""
        error = squared_errors(guesses, truth).mean()
        noise = 3 * self.error_spread * np.sqrt(1 / self.rows + 1 / len(truth))
        if error > max(MOST_ERROR_RISE * self.error, self.error + noise, 1e-9 * truth.var()):
            return f"its squared error is {error:.4g}, against its usual {self.error:.4g}"
        return None

    def collapse(self, guesses: Floats, truth: Floats) -> str | None:
        """How the model has lost most of its skill on later rows, if it has."""
        now, noise = agreement(guesses, truth), np.sqrt(1 / self.rows + 1 / len(truth))
        is_clear = fisher(self.agreement) - fisher(now) > BEYOND_CHANCE * noise
        if is_clear and now < self.worst_agreement / 2:
            return f"its predictions correlate {now:.2f} with them, against {self.agreement:.2f}"
        return None


@dataclass(frozen=True)
class Baseline:
    """A version as a yardstick. The first models lack `profile` and `fit`.

    `suspect` has the hashes of the rows that the checks doubted, on these `signs`, for so many
    `holds` in a row. `guess` gives its answers for rows of today's table, or `None` if it cannot.
    `until` is the newest time in its table.
    """

    version: int
    inputs: Schema
    known: KnownRows
    suspect: Hashes
    guess: Callable[[Rows], Floats | None]
    signs: tuple[Sign, ...] = ()
    holds: int = 0
    until: float | None = None
    profile: Profile | None = None
    fit: UsualFit | None = None
