"""Whether a study is the one that began a search. Each setting has a digest, to name a change."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import joblib

from prefect_hpo.flows.plans.provenance import local_files
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.journal import Header
from prefect_hpo.training.local_code import is_local

FOLDS = "the rows of the folds"
DEEPEST = 8
# These change neither a trial nor the winner. The journal holds what history and precedents gave.
_FREE = {"name", "folder", "schedule", "precedents", "warm_start"}
_FREE |= {"workers", "worker_memory", "cluster"}


def digest(value: object) -> str:
    return blake2b(repr(_essence(value, 0)).encode(), digest_size=6).hexdigest()


def setting_digests(study: SearchSettings) -> dict[str, str]:
    settings = _settings(study)
    return {
        **{key: digest(value) for key, value in settings.items()},
        "the local code": digest(sorted(code_digests(study).values())),
    }


def code_digests(study: SearchSettings) -> dict[Path, str]:
    """The user's modules that the study names. A script is saved with the search, so it is not."""
    script = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
    files = local_files(_settings(study), study.folder) - {script.resolve()}
    return {file: digest(file.read_bytes()) for file in files}


def _settings(study: SearchSettings) -> dict[str, Any]:
    pairs = zip(study.key_names(), study, strict=True)
    settings = {key: value for key, (_, value) in pairs if key not in _FREE}
    if "data" in settings:
        settings["data"] = {key: value for key, value in settings["data"] if key != "source"}
    return settings


def _essence(value: Any, depth: int) -> Any:
    """What is the same in every process and on every machine, which a pickle is not."""
    inner = partial(_essence, depth=depth + 1)
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, type | ModuleType) or depth > DEEPEST:
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, Mapping):
        return [(inner(key), inner(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [inner(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(each)) for each in value)
    if isinstance(value, FunctionType):
        return _function_essence(value, depth + 1)
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if hasattr(value, "get_params"):
        return type(value).__name__, _essence(value.get_params(deep=False), depth)
    if hasattr(value, "ppf") and hasattr(value, "dist"):
        return inner([value.dist.name, value.args, value.kwds])
    if hasattr(value, "model_dump"):
        return inner(dict(value))
    with suppress(Exception):
        return joblib.hash(value)
    return type(value).__name__, inner(getattr(value, "__dict__", None))


def _function_essence(function: FunctionType, depth: int) -> Any:
    file = function.__code__.co_filename
    if file.endswith(".py") and not is_local(function.__module__ or "", file):
        return function.__qualname__
    text: object = function.__code__.co_code
    with suppress(OSError, SyntaxError):
        text = inspect.getsource(function)
    seen = {}
    with suppress(ValueError):  # A variable of the closure has no value yet.
        variables = inspect.getclosurevars(function)
        seen = {**variables.globals, **variables.nonlocals}
    return text, _essence([sorted(seen.items()), function.__defaults__], depth)


def difference(then: Header, now: Header, *, same_folds: bool) -> str | None:
    """Why `now` cannot continue `then`. With the snapshot at hand, the folds come from there."""
    if then.data and now.data and then.data.fingerprint != now.data.fingerprint:
        return (
            f"the data has changed (then {then.data.rows:,} rows with the fingerprint "
            f"{then.data.fingerprint[:8]}, now {now.data.rows:,} with {now.data.fingerprint[:8]})"
        )
    changed = [key for key, value in then.settings.items() if now.settings.get(key) != value]
    if changed == [FOLDS]:
        return "the rows have another order or other identities" if same_folds else None
    named = [key for key in changed if key != FOLDS]
    return f"the study has changed ({', '.join(named)})" if named else None
