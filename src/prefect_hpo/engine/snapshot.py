"""What `resume` reads: a study and its inputs, as JSON with a format version.

Whatever JSON cannot hold is the user's own, such as a table, an estimator or a function. It is
pickled in a file beside the JSON, which refers to it by number.
"""

import json
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import cloudpickle
from pydantic import ByteSize

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.home import write_whole
from prefect_hpo.engine.fingerprint import code_digests, digest
from prefect_hpo.engine.search_folder import SearchFolder, resume_command, unsettled_folders
from prefect_hpo.study import schema
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.outcome import OutcomeStudy
from prefect_hpo.study.settings import Settings

SNAPSHOT_FORMAT = 1
OBJECTS = "objects.pickle"
_REFERENCE = "$object"
_STUDY_TYPES: dict[type[schema.SearchSettings], str] = {
    schema.Study: "table",
    schema.FunctionStudy: "function",
    schema.BilevelStudy: "bilevel",
    schema.EstimatorStudy: "estimator",
    OutcomeStudy: "outcome",
}


def save_snapshot(path: Path, study: schema.SearchSettings, inputs: Mapping[str, Any]) -> None:
    """Write a study with what was read for it. The JSON comes last, and is never in part."""
    objects: list[Any] = []
    content = {
        "format": SNAPSHOT_FORMAT,
        "type": _STUDY_TYPES[type(study)],
        "study": _plain(study, objects),
        "inputs": _plain(dict(inputs), objects),
        "code": code_digests(study),
        "own_modules": sorted(study.code.named),
        "import_path": [str(Path(each).absolute()) for each in study.code.import_path],
    }
    with study.code.pickling(), path.with_name(OBJECTS).open("wb") as file:
        cloudpickle.dump(objects, file, protocol=5)
    write_whole(path, json.dumps(content, indent=1).encode())


def load_snapshot(path: Path) -> tuple[schema.SearchSettings, dict[str, Any]]:
    """The study and its inputs, or an `InputError` if they would not give the same trials."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > SNAPSHOT_FORMAT:
            raise InputError("The search was begun by a newer prefect-hpo. Upgrade this one.")
        for file, then in content["code"].items():
            if Path(file).exists() and digest(Path(file).read_bytes()) != then:
                raise InputError(
                    f"{file} has changed since the search began, so earlier and later trials "
                    "would not compare. Restore it, or start anew with `tune`."
                )
        elsewhere = [each for each in content["import_path"] if each not in sys.path]
        code = LocalCode(content["study"]["folder"], elsewhere)
        with code.active(*content["own_modules"]), path.with_name(OBJECTS).open("rb") as file:
            objects = pickle.load(file)
        kind = next(kind for kind, name in _STUDY_TYPES.items() if name == content["type"])
        study = kind.parse(_whole(content["study"], objects), "The saved study", code=code)
        return study, _whole(content["inputs"], objects)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The search's snapshot does not load ({type(error).__name__}: {error}). Resume with "
            "the packages and modules that began it, or start anew with `tune`."
        ) from None


def _plain(value: Any, objects: list[Any]) -> Any:
    if isinstance(value, Settings):
        value = value.given()
    elif isinstance(value, schema.Bilevel):
        value = vars(value)
    if type(value) is dict and all(type(key) is str and key != _REFERENCE for key in value):
        return {key: _plain(each, objects) for key, each in value.items()}
    if type(value) is list:
        return [_plain(each, objects) for each in value]
    if value is None or type(value) in (str, bool, int, float, ByteSize):
        return value
    objects.append(value)
    return {_REFERENCE: len(objects) - 1}


def _whole(value: Any, objects: list[Any]) -> Any:
    if isinstance(value, list):
        return [_whole(each, objects) for each in value]
    if not isinstance(value, dict):
        return value
    if _REFERENCE in value:
        return objects[value[_REFERENCE]]
    return {key: _whole(each, objects) for key, each in value.items()}


@cache
def build_digest() -> str:
    """A digest of the code that makes checkpoints, which may hold its classes."""
    package = Path(__file__).parents[1]
    parts = ("core", "data", "training")
    files = sorted(file for part in parts for file in package.glob(f"{part}/**/*.py"))
    return blake2b(b"".join(file.read_bytes() for file in files), digest_size=8).hexdigest()


@contextmanager
def keeping_study(study: schema.SearchSettings) -> Iterator[Callable[[], None]]:
    """Keep a study from its run's first moment, and give the function that forgets it.

    That is for when the search has a snapshot. A study that spells out a credential is not kept.
    """
    folder = SearchFolder(study.name, uuid.uuid4().hex)
    with saying_how_to_resume(study.name), folder.held():
        if not study.has_inline_secret:
            with suppress(Exception):  # The snapshot meets the same error, and words it.
                folder.note()
                save_snapshot(folder.study, study, {})
        try:
            yield folder.clear
        except Exception:
            folder.clear()
            raise
        folder.clear()


@contextmanager
def saying_how_to_resume(name: str) -> Iterator[None]:
    """Print the command that continues a run, if Ctrl-C or a signal stops it."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and any(
            folder.is_resumable or folder.study.exists() for folder in unsettled_folders(name)
        ):
            print(f"\nStopped. To continue, run: {resume_command(name)}", file=sys.stderr)
        raise
