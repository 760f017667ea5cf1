"""Values of one row as Polars expressions: Polars' own where they agree, else DuckDB's."""

from collections.abc import Mapping

import polars as pl

from lakehouse_assets.expressions.functions.scalar import boolean, case
from lakehouse_assets.expressions.lowering.checked import attempt
from lakehouse_assets.expressions.lowering.in_engine import for_each_row
from lakehouse_assets.expressions.lowering.native import native
from lakehouse_assets.expressions.typing.failures import is_total
from lakehouse_assets.expressions.typing.types import BOOLEAN
from lakehouse_assets.expressions.typing.values import Value, conjuncts, operation

_HOLDS = "lh_holds"
_TRUE = Value("true", BOOLEAN, True)


def is_safe(value: Value) -> bool:
    """Whether it cannot fail and is not random, so that it may be computed for any row, twice."""
    return native(value) is not None or (is_total(value) and all(map(is_safe, value.args)))


def as_polars(value: Value, name: str = "") -> pl.Expr:
    found = native(value)
    return for_each_row(value, name, attempt=attempt(value)) if found is None else found


def with_values(frame: pl.LazyFrame, values: Mapping[str, Value]) -> pl.LazyFrame:
    columns = [as_polars(value, name).alias(name) for name, value in values.items()]
    return frame.with_columns(columns) if columns else frame


def filtered(frame: pl.LazyFrame, condition: Value) -> pl.LazyFrame:
    """Keep the rows for which it holds. A part that can fail sees only what the others let by."""
    parts = [(each, native(each)) for each in conjuncts(boolean(condition))]
    if safe := [each for each, found in parts if found is not None]:
        frame = frame.filter(as_polars(operation("and", safe)))
    rest = sorted((each for each, found in parts if found is None), key=lambda it: not is_safe(it))
    if not rest:
        return frame
    guarded = _TRUE  # In WHEN as in WHERE, DuckDB stops at the part of an OR that decides.
    for guard in reversed(rest):
        guarded = case([guard], [guarded])
    # Polars merges a filter with those before it, and moves it below joins. A column stays put.
    return with_values(frame, {_HOLDS: guarded}).filter(_HOLDS).drop(_HOLDS)
