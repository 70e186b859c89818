"""The command's entry point. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import os
import signal
import sys
from pkgutil import resolve_name
from types import FrameType

import typer

COMMANDS = (
    *("tune", "resume", "predict", "check", "promote", "rollback", "status"),
    *("serve", "deploy", "compare", "outcome", "strategies", "ui"),
)
OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Tune models as Prefect flows, review them in MLflow, and serve the champion.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in COMMANDS:
    app.command()(resolve_name(f"prefect_hpo.cli.{name}:{name}"))


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main() -> None:
    """Exit status: 0 done, 1 failed, 2 bad input, 3 a degraded champion."""
    signal.signal(signal.SIGTERM, _interrupt)
    # At its default pace, the collector adds a third to the imports and a second to the exit.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app()
    except Exception as error:
        from prefect_hpo.core.errors import InputError, SearchError

        if os.environ.get("PREFECT_HPO_TRACEBACK"):
            raise
        if isinstance(error, InputError | SearchError):
            print(f"Error: {error}", file=sys.stderr)
        else:
            print(f"Error: {type(error).__name__}: {error}", file=sys.stderr)
            print("Set PREFECT_HPO_TRACEBACK=1 to see where it came from.", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
