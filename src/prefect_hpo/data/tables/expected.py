"""What a trained model expects of a new table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable.columns import find_columns
from prefect_hpo.study.sources import ReadOptions


@dataclass(frozen=True)
class Expected:
    """A model's inputs, and how its study's table was read."""

    schema: Mapping[str, Mapping[str, Any]]
    usual: ReadOptions
    """The study's options. They only settle what a new file leaves open."""
    needs_all: bool = True
    """Whether a table that has only some of the inputs is refused."""

    @classmethod
    def of(cls, schema: Mapping[str, Mapping[str, Any]], read: Mapping[str, Any]) -> Self:
        """From a model's schema and the `read` of its record."""
        return cls(schema, ReadOptions.parse(read, "The model's data.read"))

    def without(self, given: ReadOptions) -> Self:
        """Without the study's options that `given` overrides."""
        read = self.usual.model_dump(exclude=given.model_fields_set)
        return replace(self, usual=self.of(self.schema, read).usual)

    def columns_in(self, names: Collection[str]) -> dict[str, str]:
        """The table's name for each input."""
        found = dict(zip(self.schema, find_columns(self.schema, names), strict=True))
        lacking = [name for name, column in found.items() if column is None]
        if lacking and (self.needs_all or len(lacking) == len(found)):
            raise InputError(
                f"The model needs columns that the rows lack: {', '.join(lacking)}. Add them, or "
                "set data.read.header or data.read.separator if the table has them."
            )
        return {name: column for name, column in found.items() if column is not None}

    def usual_spelling(self, name: str, setting: str) -> str | None:
        """The `decimal` or `date_order` that a column had in training, if that is known."""
        spelling: str | None = self.schema.get(name, {}).get(setting, getattr(self.usual, setting))
        return spelling
