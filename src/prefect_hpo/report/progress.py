"""Shows a search as it runs: one live line on a terminal, plain lines elsewhere."""

import math
import threading
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.study.settings import in_words
from prefect_hpo.tracking.journal import Header

LIVE_SECONDS = 0.25
PLAIN_SECONDS = 2.0
LONGEST_SILENCE_SECONDS = 30.0


def planned_trials(search: Search) -> int | None:
    """The trial budget, or the size of a grid or list if that is less."""
    counts = search.problem.trials, getattr(search.strategy.sampler, "size", None)
    planned = min(filter(None, counts), default=None)
    return planned and max(planned, len(search.ledger.trials))


def percent_done(search: Search) -> float:
    """Progress toward whichever limit is nearest. Only a search that has ended is at 100."""
    if search.ledger.end_reason is not None:
        return 100.0
    by_trials = len(search.ledger.closed) / (planned_trials(search) or math.inf)
    by_time = search.elapsed / (search.limits.timeout or math.inf)
    return min(round(100 * max(by_trials, by_time), 1), 99.0)


def status_line(search: Search, header: Header) -> str:
    """The trials so far, the best score, and the time gone and left."""
    ledger, elapsed, planned = search.ledger, search.elapsed, planned_trials(search)
    done = len({job.trial for job in list(ledger.jobs.values()) if job.number in ledger.results})
    parts = [f"{done}/{planned} trials" if planned else f"{done} trials"]
    parts += [f"{n} {state}" for state, n in ledger.counts.items() if n and state != "complete"]
    if (leader := ledger.leader) is not None:
        score = header.sign * (ledger.result_of(leader).loss or 0)
        parts.append(f"best {header.metric} {score:.5g}")
    left = [] if search.limits.timeout is None else [search.limits.timeout - elapsed]
    if planned and done:
        left.append(elapsed * (planned / done - 1))
    parts.append(f"{in_words(elapsed)} gone")
    if left and ledger.end_reason is None:
        parts.append(f"about {in_words(max(min(left), 0))} left")
    return ", ".join(parts)


class Progress:
    """Shows the status line on standard error from a thread, and so never slows the search."""

    def __init__(self, search: Search, header: Header, *, shown: bool) -> None:
        self._search, self._header = search, header
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._stop = threading.Event()
        is_live = self._console.is_terminal and shown
        self._thread = threading.Thread(target=self._live if is_live else self._plain, daemon=True)

    def __enter__(self) -> Self:
        header, data = self._header, self._header.data
        subject = f" on {data.rows:,} rows ({data.task})" if data else ""
        workers = f"{header.workers} worker{'s' * (header.workers > 1)}"
        self._say(f"Searching {header.name} with {header.strategy['name']}{subject}, {workers}")
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()
        self._say(self._line())

    def _say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def _line(self) -> str:
        return status_line(self._search, self._header)

    def _live(self) -> None:
        spinner = Spinner("dots")
        with Live(spinner, console=self._console, transient=True, redirect_stdout=False):
            while not self._stop.wait(LIVE_SECONDS):
                spinner.update(text=Text(self._line()))

    def _plain(self) -> None:
        leader, said_at = None, 0.0
        while not self._stop.wait(PLAIN_SECONDS):
            now = self._search.elapsed
            if self._search.ledger.leader is not leader or now - said_at >= LONGEST_SILENCE_SECONDS:
                leader, said_at = self._search.ledger.leader, now
                self._say(self._line())
