"""Values of one row as Polars expressions: Polars' own where they agree, else DuckDB's."""

from collections.abc import Mapping

import polars as pl

from lakehouse_assets.expressions.functions.scalar import boolean, case
from lakehouse_assets.expressions.lowering.in_engine import for_each_row
from lakehouse_assets.expressions.lowering.native import native
from lakehouse_assets.expressions.typing.types import STRING
from lakehouse_assets.expressions.typing.values import Value, conjuncts, operation

_HOLDS = "lh_holds"
_TOTAL = {"and", "or", "not", "is null", "=", "<>", "<", "<=", ">", ">=", "<=>", "in", "case"}
_TOTAL |= {"coalesce"}
_TOTAL_ON_TEXT = {"upper", "lower", "ltrim", "rtrim", "trim", "replace", "concat", "md5", "length"}
_TOTAL_ON_TEXT |= {"contains", "startswith", "endswith", "instr"}


def is_safe(value: Value) -> bool:
    """Whether it cannot fail and is not random, so that it may be computed for any row, twice."""
    if native(value) is not None:
        return True
    is_text = all(each.dtype == STRING for each in value.args)
    is_total = value.op in _TOTAL or (is_text and value.op in _TOTAL_ON_TEXT)
    return is_total and all(map(is_safe, value.args))


def as_polars(value: Value, name: str = "") -> pl.Expr:
    found = native(value)
    return for_each_row(value, name) if found is None else found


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
    guarded = rest.pop()
    for guard in reversed(rest):
        guarded = case([guard], [guarded])
    # Polars merges a filter with those before it, and moves it below joins. A column stays put.
    return with_values(frame, {_HOLDS: guarded}).filter(_HOLDS).drop(_HOLDS)
