"""What a table has shown of its decimal marks and date orders, and what breaks a tie."""

from collections.abc import Collection
from dataclasses import dataclass, field

from prefect_hpo.study.sources import ReadOptions

CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd")}


@dataclass
class Conventions:
    """The spellings that each column may still have. They only narrow, as more rows are seen."""

    options: ReadOptions
    point_by_default: bool
    """Whether 1.234 has a decimal point when nothing says otherwise."""
    usual: dict[tuple[str, str], str | None] = field(default_factory=dict)
    """A model's inputs as they were spelled in training, by column and setting."""
    hinted_mark: str | None = None
    """The decimal mark that goes with the file's separator. It casts doubt on another usual one."""
    stored_as_numbers: set[str] = field(default_factory=set)
    """Columns that nobody spelled, and that so say nothing against the usual spelling."""
    _possible: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)

    def allowed(self, name: str, setting: str) -> tuple[str, ...]:
        given = getattr(self.options, setting)
        return (given,) if given else self._possible.get((name, setting), CHOICES[setting])

    def narrow(self, name: str, setting: str, fitting: Collection[str]) -> None:
        """Note the spellings that fit some of the column's values. "" stands for any."""
        if "" not in fitting:
            allowed = self.allowed(name, setting)
            self._possible[name, setting] = tuple(key for key in allowed if key in fitting)

    def forget(self, name: str, setting: str) -> None:
        """Drop what a column showed, now that it holds something else after all."""
        self._possible.pop((name, setting), None)

    def likely(self, name: str, setting: str, example: str = "") -> set[str]:
        """The spellings to believe of a column. Unless there is just one, it is ambiguous."""
        allowed = self.allowed(name, setting)
        if len(allowed) == 1:
            return set(allowed)
        shown = {
            other: keys[0]
            for (other, own), keys in self._possible.items()
            if own == setting and len(keys) == 1 and keys[0] in allowed
        }
        usual = self.usual.get((name, setting))
        if usual is None or usual not in allowed:
            is_point = setting == "decimal" and self.point_by_default and "." in example
            return {*shown.values(), *(["."] if is_point else [])}
        shown = {other: key for other, key in shown.items() if other not in self.stored_as_numbers}
        inputs = {other: key for other, key in shown.items() if (other, setting) in self.usual}
        # An input that is spelled differently than in training shows a file saved another way.
        if changed := {key for other, key in inputs.items() if key != self.usual[other, setting]}:
            return changed
        if inputs:
            return {usual}
        if setting == "decimal" and self.hinted_mark and self.hinted_mark in example:
            return {usual, self.hinted_mark}
        return {usual, *shown.values()}
