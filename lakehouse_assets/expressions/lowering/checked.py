"""Arithmetic that can fail, as Polars attempts it before a batch is handed to DuckDB.

An attempt gives DuckDB's result, or it raises, or it has a doubt. In the last two cases DuckDB
runs the batch, so an error is always DuckDB's own, and only for a row that no CASE spares.
"""

import operator
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import polars as pl

from lakehouse_assets.expressions.lowering.columns import held_type
from lakehouse_assets.expressions.lowering.in_engine import TODAY, inputs_of
from lakehouse_assets.expressions.lowering.native import RULES, native
from lakehouse_assets.expressions.typing.types import DOUBLE, Type
from lakehouse_assets.expressions.typing.values import Value

_Doubts = list[pl.Expr]
_SYMBOLS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def attempt(value: Value) -> pl.Expr | None:
    """A struct of the value and of whether it is in doubt, if Polars has each of its operations."""
    doubts: _Doubts = []

    def lowered(part: Value) -> pl.Expr | None:
        if (found := native(part)) is not None:
            return found
        if part.op not in _CHECKED and part.op not in RULES:
            return None
        args = [each for arg in part.args if (each := lowered(arg)) is not None]
        if not args or len(args) < len(part.args):
            return None
        found = RULES[part.op](part, *args) if part.op in RULES else None
        is_checked = found is None and part.op in _CHECKED
        return _CHECKED[part.op](part, doubts, *args) if is_checked else found

    inputs = inputs_of(value)
    if not inputs or TODAY.sql in inputs or (result := lowered(value)) is None:
        return None
    return pl.struct(value=result, doubt=pl.any_horizontal(pl.lit(False), *doubts))


def _is_exact(*values: Value) -> bool:
    return all(each.dtype.is_integer() or each.dtype.is_decimal() for each in values)


def _scale(dtype: Type) -> int:
    return int(dtype.scale) if dtype.is_decimal() else 0


def _unscaled(given: pl.Expr, dtype: Type) -> pl.Expr:
    return given.to_physical() if held_type(dtype).is_decimal() else given.cast(pl.Int128)


def _fitted(given: pl.Expr, scale: int, dtype: Type) -> pl.Expr:
    """An exact number of this scale, rounded into a type. Polars raises if it does not fit."""
    if scale > _scale(dtype):
        given = given.cast(pl.Decimal(38, scale)).round(_scale(dtype), "half_away_from_zero")
    return given.cast(held_type(dtype))


def _divided(dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    # By a divisor that it holds as one value, Polars multiplies with the reciprocal.
    return dividend / (divisor * dividend.is_null().is_not_null().cast(DOUBLE))


def _as_double(value: Value, doubts: _Doubts, given: pl.Expr) -> pl.Expr | None:
    if value.dtype.is_float() or held_type(value.dtype).is_integer():
        return given.cast(DOUBLE)
    if not _is_exact(value) or _scale(value.dtype) > 22:
        return None
    # Both are then exact as doubles, so their quotient is the nearest double.
    digits = _unscaled(given, value.dtype).cast(DOUBLE)
    doubts.append(digits.abs() >= 2.0**53)
    return _divided(digits, pl.lit(10.0 ** _scale(value.dtype)))


def _cast(value: Value, doubts: _Doubts, given: pl.Expr) -> pl.Expr | None:
    (source,) = value.args
    if value.dtype == DOUBLE:
        return _as_double(source, doubts, given) if source.dtype.is_numeric() else None
    # To an integer, Spark cuts and DuckDB rounds.
    if not _is_exact(source, value) or (value.dtype.is_integer() and _scale(source.dtype)):
        return None
    return _fitted(given, _scale(source.dtype), value.dtype)


def _doubles(value: Value, doubts: _Doubts, *parts: pl.Expr) -> list[pl.Expr]:
    """The arguments as doubles, if that is what both dialects compute with."""
    if value.dtype != DOUBLE or not all(each.dtype.is_numeric() for each in value.args):
        return []
    found = (_as_double(arg, doubts, part) for arg, part in zip(value.args, parts, strict=True))
    return [each for each in found if each is not None]


def _arithmetic(
    symbol: str, value: Value, doubts: _Doubts, left: pl.Expr, right: pl.Expr
) -> pl.Expr | None:
    function: Callable[..., pl.Expr] = _SYMBOLS[symbol]
    if len(doubles := _doubles(value, doubts, left, right)) == 2:
        return function(*doubles)
    if not _is_exact(value, *value.args):
        return None
    if all(held_type(each.dtype).is_integer() for each in (value, *value.args)):
        return function(left.cast(pl.Int128), right.cast(pl.Int128)).cast(value.dtype)
    one, other = (_scale(each.dtype) for each in value.args)
    scale = one + other if symbol == "*" else max(one, other)
    if scale > 38:
        return None
    right = right.cast(pl.Decimal(38, other if symbol == "*" else scale))
    return _fitted(function(left.cast(pl.Decimal(38, scale)), right), scale, value.dtype)


def _signed(
    function: Callable[[pl.Expr], pl.Expr], value: Value, _: _Doubts, given: pl.Expr
) -> pl.Expr | None:
    if not (held_type(value.dtype).is_integer() and value.args[0].dtype == value.dtype):
        return None
    return function(given.cast(pl.Int128)).cast(value.dtype)


def _division(value: Value, doubts: _Doubts, left: pl.Expr, right: pl.Expr) -> pl.Expr | None:
    if len(doubles := _doubles(value, doubts, left, right)) == 2:
        doubts.append(doubles[1] == 0)
        return _divided(*doubles)
    if not all(each.dtype.is_decimal() for each in (value, *value.args)):
        return None
    (one, other), scale = (each.dtype for each in value.args), value.dtype.scale
    if not 0 <= (shift := scale - one.scale + other.scale) <= 36:
        return None
    dividend, divisor = left.to_physical(), right.to_physical()
    doubts += [divisor == 0, dividend.cast(DOUBLE).abs() >= 10.0 ** (36 - shift)]
    doubts.append(divisor.cast(DOUBLE).abs() >= 1e36)
    doubled = dividend.abs() * pl.lit(2 * 10**shift, pl.Int128)
    digits = (doubled + divisor.abs()) // (divisor.abs() * 2) * dividend.sign() * divisor.sign()
    unit = pl.lit(Decimal(1).scaleb(-scale), pl.Decimal(38, scale))
    return (digits.cast(pl.Decimal(38, 0)) * unit).cast(value.dtype)


def _remainder(value: Value, doubts: _Doubts, left: pl.Expr, right: pl.Expr) -> pl.Expr | None:
    if not all(held_type(each.dtype).is_integer() for each in (value, *value.args)):
        return None
    doubts.append(right.is_in([0, -1]))  # The lowest integer's remainder by -1 may overflow.
    dividend, divisor = left.cast(pl.Int128), right.cast(pl.Int128)
    return (dividend.abs() % divisor.abs() * dividend.sign()).cast(value.dtype)


def _round(value: Value, _: _Doubts, given: pl.Expr, *places: pl.Expr) -> pl.Expr | None:
    source, *digits = value.args
    kept = digits[0].literal if digits else 0
    if not (source.dtype.is_decimal() and value.dtype.is_decimal()) or type(kept) is not int:
        return None
    is_plain = value.dtype.scale == min(kept, source.dtype.scale)
    return _fitted(given, source.dtype.scale, value.dtype) if is_plain else None


_CHECKED: dict[str, Callable[..., pl.Expr | None]] = {
    **{symbol: partial(_arithmetic, symbol) for symbol in _SYMBOLS},
    "negative": partial(_signed, lambda number: 0 - number),
    "abs": partial(_signed, pl.Expr.abs),
    "/": _division,
    "%": _remainder,
    "cast": _cast,
    "round": _round,
}
