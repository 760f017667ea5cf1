"""Arithmetic and comparison with Spark's result types. Overflow and division by zero are errors."""

from decimal import Decimal

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast, unified
from lakehouse_assets.expressions.typing.types import Type, spark_name
from lakehouse_assets.expressions.typing.values import Value, decimal_type, error_sql, typed

_BY_ZERO = error_sql("Division by zero. Use try_divide(), or nullif() on the divisor.")


def calculate(operator: str, left: Value, right: Value) -> Value:
    """Apply an arithmetic `operator`: one of + - * / % and div."""
    kinds = (left.dtype, right.dtype)
    if any(each.is_temporal() for each in kinds):
        return _temporal(operator, left, right)
    common = types.common_type([types.DOUBLE] if set(kinds) == {types.NULL} else kinds)
    if (operator == "div" and common.is_float()) or not common.is_numeric():
        raise _mismatch(operator, left, right)
    if common.is_decimal():
        left, right = (cast(v, common) if v.dtype == types.NULL else v for v in (left, right))
        left, right = _as_decimal(left), _as_decimal(right)
        return _decimals(operator, left, right).described(operator, left, right)
    dtype: Type = {"/": types.DOUBLE, "div": types.BIGINT}.get(operator, common)
    operands = [cast(cast(each, common), dtype) for each in (left, right)]
    one, other = (each.sql for each in operands)
    if operator in ("/", "%") and dtype.is_float() and not right.literal:
        by_zero = f"{other} = 0 AND {one} IS NOT NULL"
        sql = f"CASE WHEN {by_zero} THEN {_BY_ZERO} ELSE {one} {operator} {other} END"
        return Value(sql, dtype).described(operator, *operands)
    found = typed(f"{one} {'//' if operator == 'div' else operator} {other}", dtype)
    return found.described(operator, *operands)


def comparable(values: list[Value]) -> list[Value]:
    """Cast values to one type. A literal takes the first's type, so DuckDB can push it down."""
    first, *rest = values
    if first.dtype.is_integer() and all(_fits(value, first.dtype) for value in rest):
        return [first, *(cast(value, first.dtype) for value in rest)]
    if first.dtype.is_decimal():
        rest = [_as_decimal(value) if value.dtype.is_integer() else value for value in rest]
    if all(isinstance(value.dtype, pl.Struct) for value in values):
        # Structs are compared by position, whatever their fields are called.
        rest = [cast(value, _renamed(value.dtype, first.dtype)) for value in rest]
    found = unified([first, *rest])
    if isinstance(found[0].dtype, pl.Map):
        raise SqlError("Maps cannot be compared.")
    return found


def bounded_decimal(precision: int, scale: int) -> Type:
    """Cap a decimal at 38 digits as Spark does, by reducing the scale, down to six."""
    if precision <= 38:
        return pl.Decimal(precision, scale)
    return pl.Decimal(38, max(38 - (precision - scale), min(scale, 6)))


def divide_decimals(left: Value, right: Value, result: Type) -> Value:
    """Divide exactly, in integers, with one more digit for rounding. DuckDB would use floats."""
    places = result.scale + 1
    shift = places - left.dtype.scale + right.dtype.scale
    dividend, divisor = _unscaled(left, max(shift, 0)), _unscaled(right, max(-shift, 0))
    unit = f"CAST('1e-{places}' AS decimal(38,{places}))"
    return typed(f"CAST({dividend} // {divisor} AS decimal(38,0)) * {unit}", result)


def _decimals(operator: str, left: Value, right: Value) -> Value:
    (p1, s1), (p2, s2) = ((v.dtype.precision, v.dtype.scale) for v in (left, right))
    scale = max(s1, s2)
    if operator == "/":
        scale = max(6, s1 + p2 + 1)
        return divide_decimals(left, right, bounded_decimal(p1 - s1 + s2 + scale, scale))
    if operator == "div":
        quotient = f"{_unscaled(left, scale - s1)} // {_unscaled(right, scale - s2)}"
        return typed(quotient, types.BIGINT)
    if operator == "*":
        precision, scale, scales = p1 + p2 + 1, s1 + s2, (s1, s2)
    else:
        precision, scales = max(p1 - s1, p2 - s2) + scale + 1, (scale, scale)
    # The engine overflows at 18 digits unless it is given wider operands.
    digits = 18 if precision <= 18 else 38
    one, other = (
        f"CAST({value.sql} AS decimal({digits},{places}))"
        for value, places in zip((left, right), scales, strict=True)
    )
    if operator == "%":
        precision = min(p1 - s1, p2 - s2) + scale
    return typed(f"{one} {operator} {other}", bounded_decimal(precision, scale))


def _unscaled(value: Value, zeros: int) -> str:
    """SQL for a decimal's digits as an integer, multiplied by ten to the power of `zeros`."""
    precision, scale = value.dtype.precision, value.dtype.scale
    digits = f"replace(CAST({value.sql} AS VARCHAR), '.', '')"
    if precision + scale <= 37:
        digits = f"CAST({value.sql} AS decimal(38,{scale})) * CAST({10**scale} AS decimal(38,0))"
    return f"(CAST({digits} AS HUGEINT) * CAST('{10**zeros}' AS HUGEINT))"


def _as_decimal(value: Value) -> Value:
    if value.dtype.is_integer() and value.literal is not None:
        return cast(value, decimal_type(Decimal(value.literal)))
    return cast(value, types.as_decimal(value.dtype))


def _fits(value: Value, dtype: Type) -> bool:
    is_literal = value.dtype.is_integer() and value.literal is not None
    return is_literal and pl.Series([value.literal]).cast(dtype, strict=False).item() is not None


def _renamed(struct: Type, like: Type) -> Type:
    if len(struct.fields) != len(like.fields):
        return struct
    return pl.Struct({n.name: f.dtype for f, n in zip(struct.fields, like.fields, strict=True)})


def _temporal(operator: str, left: Value, right: Value) -> Value:
    if operator in ("+", "*") and (types.is_moment(right.dtype) or left.dtype.is_numeric()):
        left, right = right, left
    if left.dtype == types.STRING and right.dtype == pl.Duration and operator in ("+", "-"):
        raise SqlError("Text and an interval cannot be added. Write TIMESTAMP '...' or DATE '...'.")
    if types.is_moment(left.dtype) and operator in ("+", "-"):
        if left.dtype == types.DATE and (right.dtype.is_integer() or right.dtype == types.NULL):
            days = cast(right, types.INT)
            found = Value(f"({left.sql} {operator} {days.sql})", types.DATE)
            return found.described(operator, left, days)
        if right.dtype == pl.Duration:
            is_finer = (left.dtype, right.dtype) == (types.DATE, types.SECONDS)
            unit = "to_months" if right.dtype == types.MONTHS else "to_microseconds"
            span = cast(Value(right.sql, types.BIGINT), types.INT) if unit == "to_months" else right
            moved = f"CAST({left.sql} AS TIMESTAMP) {operator} {unit}({span.sql})"
            found = typed(moved, types.TIMESTAMP if is_finer else left.dtype)
            return found.described(operator, left, right)
    if operator == "-" and any(types.is_moment(each.dtype) for each in (left, right)):
        later, earlier = unified([left, right])
        span_type = types.DAYS if later.dtype == types.DATE else types.SECONDS
        return Value(f"(epoch_us({later.sql}) - epoch_us({earlier.sql}))", span_type)
    if left.dtype == pl.Duration and right.dtype == pl.Duration and operator in ("+", "-"):
        dtype = types.common_type([left.dtype, right.dtype])
        return Value(f"({left.sql} {operator} {right.sql})", dtype)
    if left.dtype == pl.Duration and right.dtype.is_numeric() and operator in ("*", "/"):
        scaled = calculate(operator, Value(left.sql, types.BIGINT), right)
        dtype = types.MONTHS if left.dtype == types.MONTHS else types.SECONDS
        return typed(scaled.sql if scaled.dtype.is_integer() else f"round({scaled.sql})", dtype)
    raise _mismatch(operator, left, right)


def _mismatch(operator: str, left: Value, right: Value) -> SqlError:
    kinds = f"{spark_name(left.dtype)} {operator} {spark_name(right.dtype)}"
    return SqlError(f"{kinds} has no meaning. Cast one side.")
