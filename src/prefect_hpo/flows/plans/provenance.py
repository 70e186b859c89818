"""What a search ran with: its settings, the user's own code, and the versions of packages."""

import ast
import re
import subprocess
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib

from prefect_hpo.study.schema import Study
from prefect_hpo.training.local_code import is_local

# These say where, when and from what source a search runs. The rows are compared themselves.
_NOT_DIGESTED: dict[str, Any] = {
    "folder": True,
    "schedule": True,
    "workers": True,
    "worker_memory": True,
    "cluster": True,
    "data": {"source"},
    "precedents": True,
}
_IMPORT_PATH = re.compile(r"([^\W\d]\w*)(?:[.:][^\W\d]\w*)+")
_PACKAGES = (
    *("prefect-hpo", "prefect", "mlflow", "scikit-learn", "numpy", "pandas", "scipy", "optuna"),
    *("lightgbm", "xgboost", "xgboost-cpu"),
)


def package_versions() -> dict[str, str]:
    found = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def code_version(folder: str) -> dict[str, str]:
    """The folder's git commit under `code`, with `-dirty` if tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(command, cwd=folder, capture_output=True, timeout=10).stdout
        if commit := re.search(rb"^# branch\.oid ([0-9a-f]+)$", answer, re.MULTILINE):
            is_dirty = re.search(rb"^[^#]", answer, re.MULTILINE)
            return {"code": commit[1].decode() + ("-dirty" if is_dirty else "")}
    return {}


def study_digest(study: Study, columns: list[str]) -> str:
    """Changes with the settings, the columns and the local modules that the settings name."""
    try:
        settings = study.model_dump(exclude=_NOT_DIGESTED)
        precedents = [repr(source) for source in study.precedents]
        code = sorted(file.read_bytes() for file in local_files(settings, study.folder))
        return str(joblib.hash((settings, precedents, sorted(columns), code)))
    except Exception:
        return uuid.uuid4().hex  # What cannot be compared, such as a lambda, counts as changed.


def local_files(settings: object, folder: str) -> set[Path]:
    """The source of the modules that settings name, and that those import, unless installed.

    Imports are followed in the text, so the answer does not depend on what has been run so far.
    """
    return set(_sources(_modules_named(settings), folder).values())


def sources_in_use(settings: object, folder: str) -> dict[str, Path]:
    """`local_files` and the local modules that are loaded, by their paths below an import root."""
    loaded = {
        name.partition(".")[0]
        for name, module in list(sys.modules.items())
        if is_local(name, getattr(module, "__dict__", {}).get("__file__"))
    }
    return _sources({*loaded, *_modules_named(settings)} - {"__main__", "__mp_main__"}, folder)


def _sources(names: Iterable[str], folder: str) -> dict[str, Path]:
    pending, seen, files = set(names), set(), {}
    while pending:
        seen.add(name := pending.pop())
        for place, file in _own_source(name, folder).items():
            # A loaded module can outlive its file, as the code of a downloaded model does.
            if file.is_file():
                files[place] = file
                pending |= set(_modules_imported(file)) - seen
    return files


def _modules_named(value: object) -> Iterator[str]:
    if isinstance(value, str):
        if found := _IMPORT_PATH.fullmatch(value):
            yield found[1]
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _modules_named(each)
    elif module := getattr(value, "__module__", None):
        yield module.partition(".")[0]
        if hasattr(value, "get_params") and not isinstance(value, type):
            yield from _modules_named(value.get_params(deep=False))


def _own_source(name: str, beside: str) -> dict[str, Path]:
    """A top-level module's file, or all of a package's."""
    with suppress(ValueError):  # A script has no spec.
        if spec := find_spec(name) or PathFinder.find_spec(name, [beside]):
            folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
            if not folders:
                return {f"{name}.py": Path(str(spec.origin))} if is_local(name, spec.origin) else {}
            own = [folder for folder in folders if is_local(name, folder / "__init__.py")]
            return {
                f"{name}/{file.relative_to(folder)}": file
                for folder in own
                for file in folder.rglob("*.py")
            }
    return {}


def _modules_imported(file: Path) -> Iterator[str]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
