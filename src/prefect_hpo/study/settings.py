"""The base of every group of settings that users write, and their spans of time."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from prefect_hpo.core.errors import explain, unknown

_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "min": 60, "ms": 0.001, "m": 60, "s": 1}
_PART = rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNIT_SECONDS)})\s*"


class Settings(BaseModel):
    """Frozen settings that refuse an unknown key and suggest the near one."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
    )

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    def given(self) -> dict[str, Any]:
        """The settings that were set, by their keys. The values are the same objects."""
        pairs = zip(self.key_names(), self, strict=True)
        return {key: value for key, (name, value) in pairs if name in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.key_names():
                    raise unknown("key", key, cls.key_names())
        return given

    @classmethod
    def parse(cls, given: object, subject: str, **context: Any) -> Self:
        """Validate `given`, or raise an `InputError` that starts with `subject`."""
        try:
            return cls.model_validate(given, context=context)
        except ValidationError as error:
            raise explain(error, subject) from None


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
