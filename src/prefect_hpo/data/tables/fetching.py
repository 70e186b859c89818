"""Fetches files, a query's rows or a function's result, and keeps credentials out of errors."""

import base64
import glob
import os
import re
import shutil
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from prefect_hpo.core.errors import InputError
from prefect_hpo.study.local_code import LocalCode, is_local
from prefect_hpo.study.sources import PLACEHOLDER, USERINFO

SecretLoader = Callable[[str], str]
T = TypeVar("T")
SILENT_SERVER_SECONDS = 60


class Address:
    """A path, URL or connection, with its placeholders filled in."""

    def __init__(self, template: str, secret: SecretLoader | None) -> None:
        values = {name: _look_up(name, secret) for name in PLACEHOLDER.findall(template)}
        # Blanked, so that the colon in ${secret:name} is not taken for the start of a password.
        userinfo = USERINFO.search(PLACEHOLDER.sub(lambda found: "_" * len(found[0]), template))

        def fill(found: re.Match[str]) -> str:
            is_login = userinfo and userinfo.start() <= found.start() < userinfo.end()
            is_login = is_login and "/" not in template[found.end() :].partition("@")[0]
            return quote(values[found[1]], safe="") if is_login else values[found[1]]

        self.expanded = PLACEHOLDER.sub(fill, template)
        self.has_placeholders = bool(values)
        self._private = [*values.values(), *_private_parts(self.expanded)]

    def guard(self, action: Callable[[], T], failure: str) -> T:
        """Run `action`. If it fails, raise an `InputError` that is free of credentials."""
        try:
            return action()
        except InputError:
            raise
        except Exception as error:
            cause = getattr(error, "orig", None) or error
            reason = f"{type(cause).__name__}: {redact(str(cause), self._private)}"
        # Raised out here, so that the original error is not even kept as the context.
        raise InputError(f"{failure} ({reason}).")


def redact(message: str, private: list[str]) -> str:
    """`message` without the `private` strings, or the credentials of any URL that it quotes."""
    urls = re.findall(r"\w://\S+", message)
    parts = [*private, *(part for url in urls for part in _private_parts(url))]
    spellings = {
        spelling
        for part in parts
        for plain in (part, unquote(part))
        for spelling in (plain, quote(plain, safe=""), repr(plain)[1:-1])
        if spelling
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        # A value as short as "1" would otherwise blank out pieces of ordinary words.
        edge = r"\b" if len(spelling) < 4 and spelling.isalnum() else ""
        message = re.sub(edge + re.escape(spelling) + edge, "***", message)
    return message


def _private_parts(url: str) -> list[str]:
    if "://" not in url:
        return []
    query = url.partition("?")[2]
    parts = [query, *(pair.split("=", 1)[-1] for pair in query.split("&"))]
    if userinfo := USERINFO.search(url):
        # A parser may cut an unescaped password at any of these, and quote a piece of it.
        parts += [*userinfo[0][:-1].split(":", 1), *re.split(r"[:@/?#]", userinfo[0])]
    return parts


def _look_up(name: str, secret: SecretLoader | None) -> str:
    if not name.startswith("secret:"):
        if name not in os.environ:
            raise InputError(f"data.source needs the environment variable {name}. Set it.")
        return os.environ[name]
    if secret is None:
        raise InputError(
            f"data.source uses ${{{name}}}, but Secret blocks are not available here. "
            "Use an environment variable, as ${NAME}."
        )
    block = name.removeprefix("secret:")
    try:
        return str(secret(block))
    except InputError:
        raise
    except Exception as error:
        kind = type(error).__name__
    raise InputError(f"Cannot load the secret {block!r} ({kind}). Check that the block exists.")


@contextmanager
def fetch_files(address: Address, name: str, folder: Path) -> Iterator[dict[str, Path]]:
    """The files at `address` by a safe name, in sorted order, as paths that can be read again."""
    failure = f"Cannot read {name}. Check data.source"
    is_remote = "://" in address.expanded
    files = address.guard(partial(_files_at, address.expanded, name, folder), failure)
    if not files:
        where = "" if is_remote or Path(name).is_absolute() else f" in {folder}"
        raise InputError(f"There is no file {name}{where}. Check the path.")
    with TemporaryDirectory(prefix="prefect-hpo-") as scratch:
        paths = {}
        for number, file in enumerate(files, 1):
            if len(files) == 1:
                label = name
            elif is_remote or address.has_placeholders:
                label = f"file {number} of {name}"
            else:
                label = str(file)
            copy = Path(scratch, str(number))
            paths[label] = address.guard(partial(_on_disk, file, copy), failure)
        yield paths


def _files_at(address: str, name: str, folder: Path) -> list[Any]:
    if address.lower().startswith(("http://", "https://")):
        return [_download(address)]
    if "://" not in address:
        return _local_files(address, name, folder)
    import fsspec

    return sorted(fsspec.open_files(address), key=lambda file: file.path)


def _on_disk(file: Any, copy: Path) -> Path:
    """An ordinary file's own path, or `copy` with the content of a remote file or a pipe."""
    with file.open("rb") if isinstance(file, Path) else file as stream:
        if isinstance(file, Path) and stream.seekable():
            return file
        with copy.open("wb") as written:
            shutil.copyfileobj(stream, written)
    return copy


def _local_files(pattern: str, name: str, folder: Path) -> list[Path]:
    path = Path(pattern).expanduser()
    if (folder / path).is_dir():
        raise InputError(f"{name} is a folder. Name a file, or several as in {name}/*.csv.")
    if (folder / path).exists():
        return [folder / path]
    matches = glob.glob(str(path), root_dir=folder, recursive=True)  # noqa: PTH207 (may be absolute)
    return [folder / match for match in sorted(matches) if (folder / match).is_file()]


@contextmanager
def _download(url: str) -> Iterator[IO[bytes]]:
    # Not httpx or requests: both write the URL, with its query, to the log.
    from urllib.request import Request, urlopen

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(quote(parts._replace(netloc=host).geturl(), safe="%/:=&?~#+!$,;'@()*[]"))
    if login:
        token = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode())
        request.add_unredirected_header("Authorization", f"Basic {token.decode()}")
    with urlopen(request, timeout=SILENT_SERVER_SECONDS) as response:
        yield response
        # A read in pieces does not notice this by itself.
        if response.length:
            raise EOFError(f"the answer ended {response.length:,} bytes early")


def database_url(connection: str, folder: Path) -> Any:
    """The SQLAlchemy URL. A SQLite path starts at `folder`, and its file must exist."""
    import sqlalchemy

    url = sqlalchemy.make_url(connection)
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        prefix = "file:" if "uri" in url.query and str(url.database).startswith("file:") else ""
        path = folder / Path(str(url.database).removeprefix(prefix)).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"the database file does not exist; paths start at {folder}")
        url = url.set(database=f"{prefix}{path}")
    return url


def run_query(query: str, connection: str, folder: Path) -> tuple[list[str], Sequence[Any]]:
    """The column names and rows that the database returns. Nothing is committed."""
    import sqlalchemy

    url = database_url(connection, folder)
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as database:
        # Without parameters, neither ":name" nor "%" has a special meaning.
        result = database.execution_options(no_parameters=True).exec_driver_sql(query)
        return list(result.keys()), result.fetchall()


def call_function(reference: str, code: LocalCode) -> object:
    """The result of `module:function`. The module may be one of the study's own."""
    try:
        with code.active(reference):
            function = resolve_name(reference)
        with code.running():
            return function()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if Path(each.filename).is_relative_to(code.folder)]
        own = [each for each in own if is_local("", each.filename) and each.filename != __file__]
        place = f" at {Path(own[0].filename).name}, line {own[0].lineno}" if own else ""
        reason = f"{place} ({type(error).__name__}: {redact(str(error), [])})"
    raise InputError(
        f"data.source {reference} failed{reason}. It must name a function without arguments, in "
        f"a module that is installed or in {code.folder}."
    )
