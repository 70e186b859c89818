"""Builds a study from its file and from the options of a command or a call."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.schema import Bilevel, BilevelStudy, Budget, DataSpec, FunctionStudy, Study

STUDY_SUFFIXES = (".yaml", ".yml")
LARGEST_FILE = 500_000
DEEPEST_NESTING = 32
LARGEST_EXPANSION = 2_000_000


def load_study(source: Any, /, **options: Any) -> Study:
    """A study from a study file, its contents or a table. `options` override its settings.

    Keys of `data` and `budget` may be given directly, as in `target="y", trials=20`.
    """
    subject = "The study"
    if isinstance(source, Study):
        given = source.given()
    elif isinstance(source, Mapping):
        given = dict(source)
    elif is_study_file(source):
        path = Path(source).expanduser().resolve()
        subject = path.name
        given = {"name": _name_from(path.stem), "folder": ".", **read_settings(path)}
        given["folder"] = str(path.parent / str(given["folder"]))
    else:
        given = {"data": {"source": source}}
        if options.get("target") is None and "data" not in options:
            raise InputError("Name the column to predict: --target COL, or target= in Python.")
    given = _with_options(given, options, Study.key_names(), data=DataSpec, budget=Budget)
    given["folder"] = str(Path(given.get("folder", ".")).resolve())
    if "name" not in given:
        given["name"] = _default_name(given.get("data"))
    return Study.parse(given, subject)


def load_function_study(
    objective: Any, kind: type[FunctionStudy] = FunctionStudy, /, **options: Any
) -> FunctionStudy:
    """A study of a function, of its import path, or of a `Bilevel`."""
    code = LocalCode(options.get("folder") or ".")
    if isinstance(objective, str):
        objective = code.load(objective)
    if isinstance(objective, Bilevel):
        kind = BilevelStudy
    elif kind is FunctionStudy and not callable(objective):
        raise InputError("The objective must be a function that takes a dict of parameters.")
    name = _name_from(getattr(objective, "__name__", type(objective).__name__))
    given = _with_options({"name": name}, options, FunctionStudy.key_names(), budget=Budget)
    given |= {"objective": objective, "folder": code.folder}
    return kind.parse(given, "minimize", code=code)


def is_study_file(source: Any) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(STUDY_SUFFIXES)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return parse_settings(file.read(LARGEST_FILE + 1), path.name)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_settings(text: str | bytes, subject: str) -> dict[str, Any]:
    if len(text) > LARGEST_FILE:
        raise InputError(
            f"{subject} is over the limit of {LARGEST_FILE // 1000} kB. Move long lists of "
            "configurations to a CSV file under `precedents`."
        )
    try:
        _check_expansion(YAML(typ="safe", pure=True).parse(text), subject)
        content = YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = str(getattr(error, "problem", "it is not saved as UTF-8")).split(" with value")[0]
        raise InputError(f"{subject}{place} is not valid YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{subject} must hold settings, at least data.source and data.target.")
    return content


def _with_options(
    given: dict[str, Any], options: Mapping[str, Any], keys: list[str], **groups: Any
) -> dict[str, Any]:
    homes = {key: group for group, kind in reversed(groups.items()) for key in kind.key_names()}
    for key, value in options.items():
        if key not in keys and key not in homes:
            raise unknown("option", key, [*keys, *homes])
        if value is None:
            continue
        if key in groups or key in homes:
            group, update = (key, value) if key in groups else (homes[key], {key: value})
            parts = (given.get(group) or {}, update)
            if not all(isinstance(part, Mapping | groups[group]) for part in parts):
                example = groups[group].key_names()[0]
                raise InputError(f"{group} must hold settings, such as {example}.")
            given[group] = dict(parts[0]) | dict(parts[1])
        else:
            given[key] = value
    return given


def _default_name(data: Any) -> str:
    source = data.get("source") if isinstance(data, Mapping) else getattr(data, "source", None)
    if not isinstance(source, str | Path):
        # Two unrelated frames under one made-up name would compete for one champion.
        raise InputError('Give the study a name, such as name="churn". It names the model.')
    return _name_from(Path(str(source).partition("?")[0].rpartition(":")[2]).stem)


def _name_from(text: str) -> str:
    return re.sub(r"[^\w .-]+", "_", text)[:100].strip(" .-_") or "study"


@dataclass
class _Node:
    """A YAML node. `size` counts values and their characters, with each alias in full."""

    anchor: str | None = None
    size: int = 1
    depth: int = 0


def _check_expansion(parsed: Iterable[events.Event], file: str) -> None:
    """Refuse a file that would take long or much memory to load, before it is loaded."""
    anchored: dict[str | None, _Node] = {}
    unclosed = [_Node()]
    for event in parsed:
        if isinstance(event, events.CollectionStartEvent):
            unclosed.append(_Node(event.anchor, depth=1))
            # An alias to a list from inside it nests for ever.
            anchored[event.anchor] = _Node(depth=DEEPEST_NESTING)
            node = _Node(size=0)
        elif isinstance(event, events.CollectionEndEvent):
            node = unclosed.pop()
            anchored[node.anchor] = node
        elif isinstance(event, events.ScalarEvent):
            node = anchored[event.anchor] = _Node(size=1 + len(event.value))
        elif isinstance(event, events.AliasEvent):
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
