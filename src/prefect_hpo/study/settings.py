"""The base of every group of settings that users write."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from prefect_hpo.core.errors import explain, unknown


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
