"""Puts the code of a user's own modules into pickles, which otherwise hold only their names."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

import cloudpickle


@cache
def _is_installed(folder: Path) -> bool:
    if folder.parent != folder and _is_installed(folder.parent):
        return True
    return folder == Path(sysconfig.get_path("stdlib")) or any(folder.glob("*.dist-info"))


def is_local(name: str, file: object) -> bool:
    if name.partition(".")[0] == "prefect_hpo" or not str(file).endswith(".py"):
        return False
    return not _is_installed(Path(str(file)).parent)


@contextmanager
def carrying_local_code(*, unless_on_path: bool = False) -> Iterator[None]:
    """`unless_on_path` leaves out the modules that a process with this `sys.path` can import."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if (namespace := getattr(module, "__dict__", {})).get("__name__") == name
        and name not in registered
        and is_local(name, namespace.get("__file__"))
        and not (unless_on_path and PathFinder.find_spec(name.partition(".")[0]))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
