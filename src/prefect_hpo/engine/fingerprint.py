"""A study's fingerprint: a digest of each setting, so that a change can be named.

Journals store these digests, so how they are made is part of their format.
"""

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

from prefect_hpo.study.local_code import is_local
from prefect_hpo.study.schema import SearchSettings
from prefect_hpo.tracking.journal import DataRecord, Header

FOLDS = "the rows of the folds"
COLUMNS = "the columns"
CODE = "the local code"
DEEPEST = 8
# These say only where and when a search runs.
_PLACING = {"name", "folder", "schedule", "check", "workers", "worker_memory", "cluster"}
# These choose only where a search starts, and a resumed one has that from its journal.
_STARTING = {"precedents", "warm_start"}


def digest(value: object) -> str:
    """A short hash of what a value is and computes, wherever it lies."""
    return blake2b(repr(_essence(value, 0)).encode(), digest_size=6).hexdigest()


def setting_digests(study: SearchSettings) -> dict[str, str]:
    """A digest of each setting, and one of the user's modules. The rows are compared themselves."""
    digests = {key: digest(value) for key, value in _settings(study).items()}
    return digests | {CODE: digest(sorted(code_digests(study).values()))}


def code_digests(study: SearchSettings) -> dict[str, str]:
    """The user's modules that the study names. A script is saved with the search, so it is not."""
    script = Path(getattr(sys.modules["__main__"], "__file__", None) or "").resolve()
    files = set(study.code.files(_settings(study)).values()) - {script}
    return {str(file): digest(file.read_bytes()) for file in files}


def study_digest(fingerprint: Mapping[str, str]) -> str:
    """One digest of the settings and the code, whatever the table."""
    return digest(sorted(each for each in fingerprint.items() if each[0] not in (FOLDS, COLUMNS)))


def is_same_study(then: Header, now: Mapping[str, str]) -> bool:
    """Whether an earlier search asked the same question, though maybe of other rows."""
    return bool(then.settings) and set(_changed(then, now)) <= {FOLDS}


def difference(
    then: Header, now: Mapping[str, str], data: DataRecord | None, *, same_folds: bool
) -> str | None:
    """Why a plan with this fingerprint and data cannot continue an earlier search, if it cannot."""
    if then.data and data and then.data.fingerprint != data.fingerprint:
        return (
            f"the data has changed (then {then.data.rows:,} rows with the fingerprint "
            f"{then.data.fingerprint[:8]}, now {data.rows:,} with {data.fingerprint[:8]})"
        )
    changed = [key for key in _changed(then, now) if key not in _STARTING]
    if changed == [FOLDS]:
        return "the rows have another order or other identities" if same_folds else None
    named = [key for key in changed if key != FOLDS]
    return f"the study has changed ({', '.join(named)})" if named else None


def _changed(then: Header, now: Mapping[str, str]) -> list[str]:
    """A setting that the earlier search did not record is taken to be the same."""
    return [key for key, value in then.settings.items() if now.get(key) != value]


def _settings(study: SearchSettings) -> dict[str, Any]:
    pairs = zip(study.key_names(), study, strict=True)
    settings = {key: value for key, (_, value) in pairs if key not in _PLACING}
    settings["precedents"] = [repr(source) for source in study.precedents]  # Without credentials.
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
