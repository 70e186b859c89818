"""Keeps a study from the first moment of its run, until the search has a snapshot of its own."""

import shlex
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prefect_hpo.flows.recovery.search_folder import SearchFolder, unsettled_folders
from prefect_hpo.study.outcome import Outcome
from prefect_hpo.study.schema import DataSpec, FunctionStudy, Study
from prefect_hpo.study.sources import has_inline_secret
from prefect_hpo.training.snapshot import save_snapshot


def resume_command(name: str) -> str:
    return f"prefect-hpo resume {shlex.quote(name)}"


@contextmanager
def keeping_study(study: Study | FunctionStudy) -> Iterator[Callable[[], None]]:
    """Gives the function that forgets the study. One that spells out a credential is not kept."""
    folder = SearchFolder(study.name, uuid.uuid4().hex)
    holder = study.data if isinstance(study, Study) else study.objective
    has_secret = any(source.has_inline_secret for source in study.precedents) or (
        isinstance(holder, DataSpec | Outcome) and has_inline_secret(holder.source)
    )
    with saying_how_to_resume(study.name), folder.held():
        if not has_secret:
            with suppress(Exception):  # The snapshot meets the same error, and words it.
                folder.note()
                save_snapshot([study], folder.study, with_addresses=True)
        try:
            yield folder.clear
        except Exception:
            folder.clear()
            raise
        folder.clear()


@contextmanager
def saying_how_to_resume(name: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and any(
            folder.is_resumable or folder.study.exists() for folder in unsettled_folders(name)
        ):
            print(f"\nStopped. To continue, run: {resume_command(name)}", file=sys.stderr)
        raise
