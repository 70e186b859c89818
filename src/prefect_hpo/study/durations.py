"""Spans of time as users write and read them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "min": 60, "ms": 0.001, "m": 60, "s": 1}
_PART = rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNIT_SECONDS)})\s*"


def to_seconds(span: object) -> float:
    """The seconds in `90`, `"90s"`, `"1h30m"`, `"30d"` or a `timedelta`."""
    if isinstance(span, timedelta):
        return span.total_seconds()
    text = str(span).strip()
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a span of time. Write 90s, 10m, 2h or 30d.") from None


def in_words(seconds: float) -> str:
    """The span in its two largest units, such as `3m 20s`."""
    left = round(seconds)
    parts: list[str] = []
    for unit in ("d", "h", "m", "s"):
        count, left = divmod(left, int(_UNIT_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"


Seconds = Annotated[
    float, Field(gt=0), BeforeValidator(to_seconds, json_schema_input_type=str | float)
]
