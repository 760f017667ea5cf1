"""A Polars frame together with its columns, which Polars takes long to tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.expressions.errors import unsupported
from lakehouse_assets.expressions.lowering.scalars import as_polars, filtered, with_values
from lakehouse_assets.expressions.typing.values import Value, is_column, operation
from lakehouse_assets.sql.plan.building import TRUE, NewName


@dataclass(frozen=True)
class Rows:
    """It has at least one column, and may have some that are no longer needed.

    No step is added that would change nothing, since a view pays for each at every refresh.
    """

    frame: pl.LazyFrame
    columns: Sequence[str]

    def shared(self) -> "Rows":
        """For several readers. Computed twice, a draw, a tie or a sum of floats could differ."""
        return Rows(self.frame.cache(), self.columns)

    def numbered(self, name: str) -> "Rows":
        return Rows(self.frame.with_row_index(name), [name, *self.columns])

    def only(self, names: Sequence[str]) -> "Rows":
        names = list(dict.fromkeys(names or self.columns[:1]))
        return self if names == list(self.columns) else Rows(self.frame.select(names), names)

    def adding(self, values: Mapping[str, Value]) -> "Rows":
        values = {name: value for name, value in values.items() if name != value.sql}
        names = list(dict.fromkeys([*self.columns, *values]))
        return Rows(with_values(self.frame, values), names)

    def selecting(self, values: Mapping[str, Value]) -> "Rows":
        if all(name == value.sql for name, value in values.items()):
            return self.only(list(values))
        # A select of constants alone would give one row.
        if not any(map(is_column, values.values())):
            return self.adding(values).only(list(values))
        columns = [as_polars(value, name).alias(name) for name, value in values.items()]
        return Rows(self.frame.select(columns), list(values))

    def holding(self, values: Sequence[Value], new_name: NewName) -> tuple["Rows", list[str]]:
        """The rows with a column for each value, and those columns."""
        if any(value.dtype == pl.Object for value in values):  # Polars would panic.
            raise unsupported(
                "Joining or sorting on Python objects", advice="Cast the column in Polars first."
            )
        names = [value.sql if is_column(value) else new_name("key") for value in values]
        return self.adding(dict(zip(names, values, strict=True))), names

    def where(self, conditions: Sequence[Value]) -> "Rows":
        if not (conditions := [each for each in conditions if each != TRUE]):
            return self
        return Rows(filtered(self.frame, operation("and", conditions)), self.columns)
