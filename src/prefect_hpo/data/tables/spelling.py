"""The ways in which people write the same text, or write that a value is missing."""

import unicodedata

import pandas as pd

ALWAYS_MISSING = ["", "?"]
# Among text these are labels: NA is Namibia, and None is a kind of garage.
MISSING_AMONG_NUMBERS = (
    r"(?i:n/?a|n\.a\.|-?nan|nat|null|none|<na>)|\\N|#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
    "|-+|[.\u2013\u2014]"
)


def clean(text: str) -> str:
    """Without differences that nobody sees: outer spaces, no-break spaces and split accents."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def cleaned(values: pd.Series) -> pd.Series:
    """`clean` for a whole column."""
    return values.str.strip() if values.str.isascii().all() else values.map(clean)


def name_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return clean(name).casefold()
