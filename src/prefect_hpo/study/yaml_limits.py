"""Refuses a study file that would take long or much memory to load, before it is loaded."""

from collections.abc import Iterable
from dataclasses import dataclass

from ruamel.yaml.events import (
    AliasEvent,
    CollectionEndEvent,
    CollectionStartEvent,
    Event,
    ScalarEvent,
)

from prefect_hpo.core.errors import InputError

LARGEST_FILE = 500_000
DEEPEST_NESTING = 32
LARGEST_EXPANSION = 2_000_000


@dataclass
class _Node:
    """`size` counts values and their characters, with each alias in full."""

    anchor: str | None = None
    size: int = 1
    depth: int = 0


def check_expansion(events: Iterable[Event], file: str) -> None:
    anchored: dict[str | None, _Node] = {}
    unclosed = [_Node()]
    for event in events:
        if isinstance(event, CollectionStartEvent):
            unclosed.append(_Node(event.anchor, depth=1))
            # An alias to a list from inside it nests for ever.
            anchored[event.anchor] = _Node(depth=DEEPEST_NESTING)
            node = _Node(size=0)
        elif isinstance(event, CollectionEndEvent):
            node = unclosed.pop()
            anchored[node.anchor] = node
        elif isinstance(event, ScalarEvent):
            node = anchored[event.anchor] = _Node(size=1 + len(event.value))
        elif isinstance(event, AliasEvent):
            node = anchored.get(event.anchor, _Node())
        else:
            continue
        parent = unclosed[-1]
        parent.size, parent.depth = parent.size + node.size, max(parent.depth, node.depth + 1)
        if len(unclosed) - 1 + node.depth > DEEPEST_NESTING:
            raise InputError(f"{file} nests more than {DEEPEST_NESTING} levels deep. Flatten it.")
        if parent.size > LARGEST_EXPANSION:
            raise InputError(
                f"The aliases in {file} expand to over {LARGEST_EXPANSION / 1e6:g} MB. Use fewer."
            )
