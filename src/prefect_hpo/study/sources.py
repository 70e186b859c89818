"""Where tables and precedents come from, and how to name that without its credentials."""

import codecs
import os
import re
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from prefect_hpo.study.settings import Settings

PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
# After "user:", everything up to the last "@" counts, since a password may hold any character.
# The exception is a web address with a port, whose path may hold an "@".
USERINFO = re.compile(
    r"(?<=://)(?!(?:(?<=http://)|(?<=https://))[^/:@]*:\d+/[^?]*$)(?:[^/:?]*:.*|[^/?]*)@", re.DOTALL
)
PUBLIC_PARAMETER = re.compile(
    r"sslmode|sslrootcert|driver|charset|encrypt|trustservercertificate|trusted_connection|host"
    r"|port|(connect_)?timeout|application_name|schema|warehouse|role|mode|uri"
    r"|format|output|export|download|raw|dl|gid|single|ref|version",
    re.IGNORECASE,
)
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
Direction = Literal["minimize", "maximize"]


class SqlSource(Settings):
    """A query, and the database that answers it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    query: str
    connection: str

    def __repr_args__(self) -> Iterator[tuple[str, str]]:
        yield "query", self.query
        yield "connection", _describe_connection(self.connection)


class ReadOptions(Settings):
    """Settles what a file leaves ambiguous. Whatever is not set is read from the file itself."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header: NonNegativeInt | None = None
    """The line that holds the column names, counted from 1. 0 or false: there is none."""
    skip: NonNegativeInt = 0
    """Rows to leave out below the header, such as units."""
    footer: NonNegativeInt | None = None
    """Rows to leave out at the end, such as totals."""
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    missing: tuple[str, ...] = ()
    """More spellings of a missing value."""
    text: tuple[str, ...] = ()
    """Columns that stay text whatever they look like."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return None if name is None else codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding, such as utf-8 or cp1252") from None

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is None:
            return None
        separator = SEPARATOR_NAMES.get(given, given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise ValueError("give one ASCII character, 'tab' or 'space'")
        return separator

    @field_validator("header", mode="before")
    @classmethod
    def _yes_or_no(cls, given: Any) -> Any:
        return {"true": 1, "yes": 1, "false": 0, "no": 0}.get(str(given).lower(), given)

    @field_validator("sheet", mode="before")
    @classmethod
    def _name_as_text(cls, given: Any) -> Any:
        return str(given) if isinstance(given, int) else given

    @field_validator("missing", "text", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        several = given if isinstance(given, list | tuple) else [given]
        return [str(v).strip() if isinstance(v, str | int | float) else v for v in several]


class PrecedentSource(Settings):
    """One item of the study file's `precedents`. It names one of `csv`, `optuna` and `mlflow`."""

    csv: str | None = Field(None, min_length=1, description="A table with a row for each result")
    optuna: str | None = Field(None, min_length=1, description="The name of an Optuna study")
    storage: str | None = Field(None, description="The Optuna study's database URL")
    mlflow: str | None = Field(None, min_length=1, description="The name of an MLflow experiment")
    score: str | None = Field(None, description="The column, metric or objective with the score")
    direction: Direction | None = Field(None, description="Which way the score is better")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.csv, self.optuna, self.mlflow].count(None) != 2:
            raise ValueError("give exactly one of `csv`, `optuna` and `mlflow`.")
        if (self.optuna is None) != (self.storage is None):
            raise ValueError(
                "`optuna` and `storage` go together, as in "
                "{optuna: my-study, storage: 'sqlite:///optuna.db'}."
            )
        if self.storage is not None and "://" not in self.storage and "${" not in self.storage:
            raise ValueError("`storage` must be a database URL, as in sqlite:///optuna.db.")
        if self.csv and (self.score is None or self.direction is None):
            raise ValueError(
                "a CSV file needs `score`, the name of its score column, and "
                "`direction`, either minimize or maximize."
            )
        return self

    @property
    def label(self) -> str:
        """The source in a few words that are safe for logs and tags."""
        if self.optuna:
            return f"Optuna study {self.optuna!r} in {describe(self.storage)}"
        return describe(self.csv) if self.csv else f"MLflow experiment {self.mlflow!r}"

    @property
    def has_inline_secret(self) -> bool:
        """Whether an address spells out a credential, so that these settings must not be stored."""
        return has_inline_secret(self.csv or self.storage)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield None, self.label
        yield "score", self.score
        yield "direction", self.direction


def describe(source: object) -> str:
    """The source in a few words that are safe for logs and tags. Placeholders stay unexpanded."""
    if isinstance(source, SqlSource):
        return f"SQL query on {_describe_connection(source.connection)}"
    if not isinstance(source, str | os.PathLike):
        return "table in memory"
    address = str(source)
    if not _is_url(address):
        return address
    userinfo = USERINFO.search(address)
    if userinfo and "?" in userinfo[0]:
        # Either a "?" in the password or an "@" in the query: neither side is safe to show.
        return f"{address[: userinfo.start()]}..."
    return re.split(r"[?#;]", USERINFO.sub("", address))[0]


def has_inline_secret(source: object) -> bool:
    """Whether the source spells out what may be a credential, instead of a `${...}` for it."""
    if isinstance(source, SqlSource):
        address = source.connection
        if not _is_url(address):
            return "=" in address
    elif isinstance(source, str) and _is_url(source):
        address = source
    else:
        return False
    literal = PLACEHOLDER.sub("", address)
    is_web = literal.lower().startswith("http")
    if userinfo := USERINFO.search(literal):
        user, _, password = userinfo[0][:-1].partition(":")
        # Over HTTP, a user name alone is usually a token.
        if password or (user and ":" not in userinfo[0] and is_web):
            return True
    pairs = (pair.split("=", 1) for pair in re.split(r"[?&;]", literal)[1:])
    # Outside the web, a "?" with no "=" after it is a wildcard.
    named = (pair for pair in pairs if is_web or len(pair) == 2)
    return any(pair[-1] and not PUBLIC_PARAMETER.fullmatch(pair[0]) for pair in named)


def _is_url(address: str) -> bool:
    return "://" in address or address.startswith("${")


def _describe_connection(connection: str) -> str:
    return describe(connection) if _is_url(connection) else "a database"
