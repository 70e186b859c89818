"""Imports large libraries about a quarter sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Libraries make a great many objects and no garbage, so the collector leaves them alone."""
    if not gc.isenabled() or gc.get_freeze_count():  # The program has a policy of its own.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # Together these move everything to the oldest generation, without looking at it.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
