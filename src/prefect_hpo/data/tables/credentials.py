"""Fills `${...}` placeholders in an address, and keeps credentials out of errors."""

import os
import re
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote, unquote

from prefect_hpo.core.errors import InputError
from prefect_hpo.study.sources import PLACEHOLDER, USERINFO

SecretLoader = Callable[[str], str]
T = TypeVar("T")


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
