"""The UDFs that have DuckDB compute what Polars lacks: for each row, group or partition."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb
import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.engine import SHARED, Engine
from lakehouse_assets.expressions.lowering.columns import held_type
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.failures import code_of, draws_random
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value, columns_of
from lakehouse_assets.ivm.day import today
from lakehouse_assets.ivm.fingerprint.declared import Declared
from lakehouse_assets.model.quoting import foreign

TODAY = Value("lh_today", types.DATE, op="today")
ROW = "lh_row"
"""The column that numbers a window's input rows."""

_CLOCK = re.compile(r"/\*now\*/.*?/\*\*/")


def as_clock(now: Value) -> Value:
    """Mark the time at which a query was compiled, so that no result of it is ever kept up."""
    return Value(f"/*now*/{now.sql}/**/", now.dtype)


def unseen_in(value: Value) -> str | None:
    """Why the value may differ between two runs over the same row."""
    if _CLOCK.search(code_of(value)):
        return "reads the clock in SQL"
    return "draws random values in SQL" if draws_random(value) else None


def meaning_of(value: Value) -> str:
    """The SQL, less the time of day, which must not look like a change of the query."""
    return _CLOCK.sub("now()", value.sql)


def inputs_of(value: Value) -> dict[str, pl.Expr]:
    found = {name: pl.col(name) for name in columns_of(value)}
    if TODAY.sql in code_of(value):
        found[TODAY.sql] = today()
    return found


@dataclass(frozen=True, kw_only=True)
class _Call(Declared):
    sql: str = field(repr=False)
    meaning: str
    names: tuple[str, ...]
    dtype: Type
    attempt: bytes = field(default=b"", repr=False)
    """What `checked.attempt` gave, serialized. It changes no result, only the cost."""

    @classmethod
    def of(cls, value: Value, names: Sequence[str], **declared: Any) -> "_Call":
        return cls(
            sql=value.sql,
            meaning=meaning_of(value),
            names=tuple(names),
            dtype=held_type(value.dtype),
            library=("duckdb", duckdb.__version__),
            unseen=unseen_in(value),
            **declared,
        )

    def __call__(self, columns: Sequence[pl.Series], **_: object) -> pl.Series:
        lengths = {len(column) for column in columns}
        height = max(lengths - {1}, default=1)
        if not height:
            return pl.Series(dtype=self.dtype)
        # Polars hands over a column that has one value throughout as that value alone.
        rows = pl.DataFrame(
            (column if len(column) == height else column.new_from_index(0, height)).alias(name)
            for name, column in zip(self.names, columns, strict=True)
        )
        return self.result(rows)

    def result(self, rows: pl.DataFrame) -> pl.Series:
        if self.attempt:
            with suppress(pl.exceptions.PolarsError):
                tried = rows.select(pl.Expr.deserialize(self.attempt)).to_series().struct
                if not tried.field("doubt").any():
                    return tried.field("value")
        return self.selected(rows)

    def selected(self, rows: pl.DataFrame, clauses: str = "") -> pl.Series:
        with closing(Engine(SHARED)) as engine:
            try:
                engine.register("batch", rows)
                query = f"SELECT {self.sql} FROM batch {clauses}"
                return engine.rows(query, {"value": self.dtype}).to_series()
            except DataError as error:
                raise DataError(foreign(error)) from None


class _WindowCall(_Call):
    def result(self, rows: pl.DataFrame) -> pl.Series:
        return self.selected(rows.with_row_index(ROW), f"ORDER BY {ROW}")


class _GroupCall(_Call):
    def result(self, rows: pl.DataFrame) -> pl.Series:
        (name,) = self.names
        groups = rows.with_row_index(ROW).filter(pl.col(name).list.len() > 0)
        members = groups.explode(name).unnest(name)
        # Only an aggregate with no keys can have an empty group.
        return self.selected(members, f"GROUP BY {ROW} ORDER BY {ROW}" if len(rows) > 1 else "")


def for_each_row(
    value: Value,
    name: str = "",
    inputs: Mapping[str, pl.Expr] | None = None,
    attempt: pl.Expr | None = None,
) -> pl.Expr:
    """`name` tells equal random values apart, of which Polars would otherwise draw only one."""
    inputs = _with_height(inputs or inputs_of(value), always=unseen_in(value) is not None)
    call = _Call.of(
        value, list(inputs), attempt=b"" if attempt is None else attempt.meta.serialize()
    )
    call = replace(call, meaning=f"{call.meaning} AS {name}") if call.unseen else call
    # Polars calls an elementwise function once for a column that has one value throughout.
    is_elementwise = not draws_random(value)
    return pl.map_batches(list(inputs.values()), call, call.dtype, is_elementwise=is_elementwise)


def for_each_group(value: Value) -> pl.Expr:
    """An aggregate. Its rows are sorted, so that no result follows the order they came in."""
    inputs = _with_height(inputs_of(value), always=True)
    members = pl.struct(it.alias(name) for name, it in inputs.items()).sort().implode()
    call = _GroupCall.of(value, ["members"])
    return pl.map_batches([members], call, call.dtype, is_elementwise=True)


def for_each_partition(value: Value, keys: Sequence[pl.Expr], *, breaks_ties: bool) -> pl.Expr:
    """A window. DuckDB partitions the rows itself: `keys` tell which rows a change touches."""
    inputs = {f"lh_key{place}": key for place, key in enumerate(keys)}
    inputs |= _with_height(inputs_of(value), always=True)
    call = _WindowCall.of(value, list(inputs), partition=len(keys), breaks_ties=breaks_ties)
    return pl.map_batches(list(inputs.values()), call, call.dtype)


def constant(value: Value) -> pl.Series:
    return _Call.of(value, ["lh_one"])([pl.Series([1])])


def _with_height(inputs: Mapping[str, pl.Expr], *, always: bool) -> dict[str, pl.Expr]:
    """Add any column where none is read, so that the UDF is told how many rows there are."""
    if inputs.keys() - {TODAY.sql} or (inputs and not always):
        return dict(inputs)
    return {"lh_any": pl.nth(0), **inputs}
