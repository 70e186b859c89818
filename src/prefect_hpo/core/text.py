"""Values in words, and Markdown in which users' text stays text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefect_hpo.core.space import label

REPORT_NAME = "report.html"
# An underscore within a word, and a colon or full stop that ends one, mean nothing to Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def escape(text: str) -> str:
    """Text as Markdown, by character references: MLflow ignores a backslash before `<`."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def shorten(text: str, most: int) -> str:
    """One line without its middle, since long names often differ only at one end."""
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(label(value))


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Table:
    """A table with plain text in every cell."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def as_markdown(self, gutter: str = "") -> str:
        """The table in Markdown. `gutter` follows each cell, for pages that crowd columns."""
        rows = ([escape(cell) + gutter for cell in row] for row in (self.columns, *self.rows))
        head, *body = (f"| {' | '.join(row)} |" for row in rows)
        return "\n".join([head, "|" + "---|" * len(self.columns), *body])


def artifact_key(study: str, what: str) -> str:
    """The key that groups an artifact across runs, in the few characters that Prefect allows."""
    return re.sub("[^a-z0-9]+", "-", f"{study.lower()}-{what}").lstrip("-")
