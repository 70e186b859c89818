"""The user's own modules: importing them, finding their files, and carrying them in pickles."""

import ast
import builtins
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import cloudpickle

from prefect_hpo.core.errors import InputError

_IMPORT_PATH = re.compile(r"([^\W\d]\w*)(?:[.:][^\W\d]\w*)+")
# Python's table of modules and cloudpickle's registry belong to the whole process.
_modules_lock = threading.RLock()


class LocalCode:
    """The modules beside one study. They are in `sys.modules` only while they are `active`.

    So two studies in one process may each have a module of one name, and an edit counts from the
    next search on. A module that the study names is taken from its folder if it lies there. So are
    those that it imports, unless they are installed.
    """

    def __init__(self, folder: str | Path, elsewhere: Sequence[str] = ()) -> None:
        self.folder = str(Path(folder).resolve())
        self._folders = [self.folder, *elsewhere]
        self.named: set[str] = set()
        self._found: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._is_active = False

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalCode, (self.folder, self._folders[1:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LocalCode) and self._folders == other._folders

    @property
    def import_path(self) -> list[str]:
        """Where another process finds all that this one does."""
        with _modules_lock:  # Else another study's folder may be on the path.
            return [*sys.path, *self._folders]

    def load(self, path: str) -> Any:
        """The object at `package.module.name` or `module:name`, or else an `InputError`."""
        try:
            with self.active(path):
                return resolve_name(path)
        except Exception as error:
            raise InputError(
                f"Cannot import {path!r}: {error}. Check the spelling, and that the module is "
                f"installed or lies in {self.folder}."
            ) from None

    @contextmanager
    def active(self, *paths: str) -> Iterator[None]:
        """Let imports and pickles see these modules. `paths` are those that the study names."""
        with _modules_lock:
            if paths:  # Python caches a folder's listing, which may be older than the file.
                PathFinder.invalidate_caches()
            tops = (re.split("[.:]", path)[0] for path in paths)
            self.named.update(top for top in tops if PathFinder.find_spec(top, [self.folder]))
            if self._is_active:
                yield
                return
            hidden = {name: sys.modules.pop(name) for name in self._shadowed()}
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False
                sys.meta_path.remove(self)
                own = self._found & sys.modules.keys()
                self._modules = {name: sys.modules.pop(name) for name in own}
                sys.modules.update(hidden)

    @contextmanager
    def running(self) -> Iterator[None]:
        """For calls into these modules, which may import in any way, also in child processes."""
        with ExitStack() as held:
            if self._found:
                held.enter_context(self.active())
                for folder in [each for each in self._folders if each not in sys.path]:
                    sys.path.append(folder)
                    held.callback(sys.path.remove, folder)
            yield

    def _beside(self, name: str) -> ModuleSpec | None:
        """The top-level module of this name in the study's folder, unless another comes first."""
        own = PathFinder.find_spec(name, self._folders)
        if own is None or (own.origin and name in self.named):
            return own
        if name in sys.stdlib_module_names:
            return None
        other = PathFinder.find_spec(name, [each for each in sys.path if each not in self._folders])
        # A folder without `__init__.py` may only hold data, so it comes last.
        is_first = other is None or (own.origin and is_local(name, other.origin))
        return own if is_first else None

    def _shadowed(self) -> list[str]:
        """Loaded modules whose names belong to other files here."""
        if not self.named:
            return []
        tops = set()
        for name in [each for each in list(sys.modules) if "." not in each]:
            own, loaded = self._beside(name), _file_of(name)
            if name in self._found or (own and own.origin and not _is_same(own.origin, loaded)):
                tops.add(name)
        tops -= {"__main__", "prefect_hpo"}
        return [name for name in list(sys.modules) if name.partition(".")[0] in tops]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Python's hook for finding a module."""
        spec = None
        if path is None:
            spec = self._beside(name)
        elif name.partition(".")[0] in self._found:
            spec = PathFinder.find_spec(name, path)
        if spec is None or (spec.origin and not is_local(name, spec.origin)):
            return spec
        self._found.add(name)
        if spec.origin:
            spec.loader = _Loader(name, spec.origin, self._import)
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The `import` of these modules, so that one inside a function also finds its neighbour."""
        if self._is_active or not (level or self._beside(name.partition(".")[0])):
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self.active():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def files(self, settings: object, *, with_loaded: bool = False) -> dict[str, Path]:
        """The local source that settings name and that it imports, by path below an import root.

        Imports are followed in the text, so the answer does not depend on what has been run so
        far, unless it is asked for `with_loaded` modules too.
        """
        names = list(_modules_named(settings))
        with self.active(*(name for name, is_text in names if is_text)):
            pending = {name for name, _ in names}
            if with_loaded:
                pending |= {module.__name__.partition(".")[0] for module in _loaded_local_modules()}
                pending -= {"__main__", "__mp_main__"}
            seen, files = set(), {}
            while pending:
                name = pending.pop()
                seen.add(name)
                # A loaded module can outlive its file, as the code of a downloaded model does.
                found = {place: file for place, file in _source(name).items() if file.is_file()}
                files.update(found)
                pending |= set(_modules_imported(found.values())) - seen
        return files

    @contextmanager
    def pickling(self) -> Iterator[None]:
        """Pickles then name what a process on `import_path` would import, and carry the rest."""
        with self.active(), carrying_local_modules(unless_on=self.import_path):
            yield


class _Loader(SourceFileLoader):
    """Gives a module an `import` statement of its own."""

    def __init__(self, name: str, path: str, own_import: Any) -> None:
        super().__init__(name, path)
        self._builtins = {**vars(builtins), "__import__": own_import}

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFileLoader, (self.name, self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


@contextmanager
def carrying_local_modules(unless_on: Sequence[str] = ()) -> Iterator[None]:
    """Put local modules' code into pickles, which otherwise hold only their names."""

    def is_found(name: str) -> bool:
        top = name.partition(".")[0]
        spec = PathFinder.find_spec(top, unless_on)
        loaded = _file_of(top)
        return spec is not None and (spec.origin is loaded or _is_same(spec.origin, loaded))

    with _modules_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [each for each in _loaded_local_modules() if each.__name__ not in registered]
        carried = [each for each in modules if not is_found(each.__name__)]
        for module in carried:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in carried:
                cloudpickle.unregister_pickle_by_value(module)


def is_local(name: str, file: object) -> bool:
    """Whether a module is the user's own source, as against an installed package's."""
    if name.partition(".")[0] == "prefect_hpo" or not str(file).endswith(".py"):
        return False
    return not _is_installed(Path(str(file)).parent)


@cache
def _is_installed(folder: Path) -> bool:
    if folder.parent != folder and _is_installed(folder.parent):
        return True
    return folder == Path(sysconfig.get_path("stdlib")) or any(folder.glob("*.dist-info"))


def _file_of(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__")


def _is_same(file: str | None, other: str | None) -> bool:
    return bool(file and other and Path(file).resolve() == Path(other).resolve())


def _loaded_local_modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        if namespace.get("__name__") == name and is_local(name, namespace.get("__file__")):
            yield module


def _modules_named(value: object) -> Iterator[tuple[str, bool]]:
    """Each top-level module, and whether text names it, as against an object of the caller's."""
    if isinstance(value, str):
        if found := _IMPORT_PATH.fullmatch(value):
            yield found[1], True
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _modules_named(each)
    elif module := getattr(value, "__module__", None):
        yield module.partition(".")[0], False
        if hasattr(value, "get_params") and not isinstance(value, type):
            yield from _modules_named(value.get_params(deep=False))


def _source(name: str) -> dict[str, Path]:
    """A top-level module's file, or all of a package's, unless it is installed."""
    with suppress(ValueError):  # A script has no spec.
        if spec := find_spec(name):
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


def _modules_imported(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module.partition(".")[0]
