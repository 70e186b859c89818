"""The two ways a job ends badly, and helpers that word the message."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pydantic import ValidationError

MOST_NAMES_LISTED = 40


class InputError(ValueError):
    """The user's input cannot be used. The message names the cause and the remedy."""


class SuspectTableError(InputError):
    """A table is too broken for any search. Where it gave a champion before, the run is held."""

    def __init__(self, reason: str, findings: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.findings = list(findings) or [reason]


class SearchError(RuntimeError):
    """The input was accepted, but the job could not be finished."""


class TrialsFailedError(SearchError):
    """No trial gave a score. `failed` pairs each one's parameters with its error."""

    failed: Sequence[tuple[dict[str, object], str]] = ()


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """An error for a name that is not among `known`, suggesting the nearest one."""
    names = [str(each) for each in known]
    by_lower_case = {each.lower(): each for each in names}
    if near := get_close_matches(str(name).lower(), by_lower_case, n=1):
        advice = f"Did you mean {by_lower_case[near[0]]!r}?"
    elif names:
        more = ", ..." if len(names) > MOST_NAMES_LISTED else ""
        advice = f"Choose from: {', '.join(names[:MOST_NAMES_LISTED])}{more}."
    else:
        advice = "There are none to set: remove it."
    return InputError(f"Unknown {kind} {name!r}. {advice}")


def explain(error: ValidationError, subject: str) -> InputError:
    """Pydantic's findings as one line each, without the values, which may hold secrets."""
    lines = []
    for finding in error.errors():
        place = ".".join(str(part) for part in finding["loc"])
        message = finding["msg"].removeprefix("Value error, ")
        lines.append(f"{place}: {message}" if place else message)
    return InputError(f"{subject}: " + "\n".join(lines))
