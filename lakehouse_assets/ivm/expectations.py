"""Evaluates expectations: one Boolean column for each rule, true where a row breaks it."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.algebra.multisets import Frame
from lakehouse_assets.ivm.polars_plan.expressions.columns import (
    batch_independent,
    columns_of,
    is_row_wise,
    without_selectors,
)
from lakehouse_assets.model.expectations import Expectation

FAILED = "_failed"
_FLAG = "__lh_breaks_"


@dataclass(frozen=True)
class Rules:
    table: str
    all: Sequence[Expectation]

    @property
    def flags(self) -> list[str]:
        return [flag(rule) for rule in self.all]

    def flagged(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Add the flag columns to a view's rows. Its rules may look at several rows."""
        if not self.all:
            return rows
        schema = rows.collect_schema()
        return rows.with_columns(self._breach(rule, schema) for rule in self.all)

    def for_new_rows(
        self, schema: pl.Schema, is_delete: pl.Expr | None = None, keys: Sequence[str] = ()
    ) -> list[pl.Expr]:
        """The flag expressions of a streaming table. A delete is checked only by rules on keys."""
        flags = []
        for rule in self.all:
            breach = batch_independent(self._breach(rule, schema), schema)
            if not is_row_wise(rule.expr, schema):
                raise DeclarationError(
                    f'{self.table}: the rule "{rule.name}" looks at several rows, but sees only '
                    "the new ones. Put it on a view of this table, where it sees them all."
                )
            read = columns_of(rule.expr, schema)
            is_on_keys = read and read <= set(keys)
            flags.append(breach if is_delete is None or is_on_keys else breach & ~is_delete)
        return flags

    def kept(self, flagged: Frame) -> Frame:
        removing = [flag(rule) for rule in self.all if rule.action in ("drop", "quarantine")]
        rows = flagged.filter(~pl.any_horizontal(removing)) if removing else flagged
        return rows.drop(self.flags) if self.all else rows

    def set_aside(self, flagged: Frame) -> Frame:
        """The rows to quarantine, each with the names of all the rules that it breaks."""
        chosen = [flag(rule) for rule in self.all if rule.action == "quarantine"]
        names = [pl.when(flag(rule)).then(pl.lit(rule.name)) for rule in self.all]
        broken = pl.concat_list(names).list.drop_nulls() if names else pl.lit([], pl.List(str))
        rows = flagged.filter(pl.any_horizontal(chosen)) if chosen else flagged.clear()
        return rows.with_columns(broken.alias(FAILED)).drop(self.flags)

    def _breach(self, rule: Expectation, schema: pl.Schema) -> pl.Expr:
        if rule.action == "quarantine" and FAILED in map(str.lower, schema):
            raise DeclarationError(
                f'{self.table}: the function gives a column "{FAILED}", which its quarantine '
                "table needs for the names of broken rules. Rename it."
            )
        try:
            given = pl.LazyFrame(schema=schema).select(rule.expr).collect_schema().dtypes()
        except pl.exceptions.PolarsError as error:
            raise DeclarationError(
                f'{self.table}: the rule "{rule.name}" does not fit the function\'s columns, '
                f"{schema.names()}: {str(error).splitlines()[0]}"
            ) from None
        if given != [pl.Boolean]:
            raise DeclarationError(
                f'{self.table}: the rule "{rule.name}" gives {given}, and must give one column '
                "of true or false. Compare it, or join several with pl.all_horizontal."
            )
        return without_selectors(rule.expr, schema).fill_null(False).not_().alias(flag(rule))


def flag(rule: Expectation) -> str:
    return _FLAG + rule.name
