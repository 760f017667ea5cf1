"""Widening column types to hold new values, and casting values exactly."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol.schema import stored_schema, widens
from lakehouse_assets.delta.protocol.schema_enforcement import enforce_type
from lakehouse_assets.errors import DataError

_DIGITS = {pl.Int8: 3, pl.Int16: 5, pl.Int32: 10, pl.Int64: 19}
_MOST_DIGITS = 38
_TIMESTAMP = pl.Datetime("us")


def stored_type(dtype: Any) -> pl.DataType:
    """The type once stored. A nested part with no type, as in empty lists, becomes text."""
    return stored_schema("", {"value": with_typed_parts(dtype)})["value"]


def with_typed_parts(dtype: Any) -> pl.DataType:
    return _merged(dtype, dtype, lambda leaf, _: pl.String() if leaf == pl.Null else leaf)


def overlaid(under: Any, over: Any) -> pl.DataType:
    """`under`, with the types that `over` gives its parts. It gains and loses no struct field."""
    return _merged(under, over, lambda _, leaf: leaf)


def retyped(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The columns whose type differs by more than which struct fields there are."""
    return [it for it in after if it in before and overlaid(after[it], before[it]) != after[it]]


def wider(held: Any, given: Any) -> pl.DataType:
    """`held`, widened wherever it can be to take `given`. Some values may still not fit."""
    return _merged(held, given, lambda *leaves: _wider(*leaves, is_part=held.is_nested()))


def type_for(held: Any, values: pl.Series, *, is_part: bool = False) -> pl.DataType:
    """As `wider`, but a number becomes another kind of number only if these values need that."""
    given = values.dtype
    if given == held or not values.count():
        return held  # type: ignore[no-any-return]
    if isinstance(held, pl.Struct) and isinstance(given, pl.Struct):
        fields = {it.name: it for it in values.struct.unnest()}
        return pl.Struct(
            {
                name: type_for(dtype, fields[name], is_part=True) if name in fields else dtype
                for name, dtype in held.to_schema().items()
            }
        )
    if isinstance(held, pl.List) and isinstance(given, pl.List | pl.Array):
        return pl.List(type_for(held.inner, values.explode(), is_part=True))
    if isinstance(held, pl.Map) and isinstance(given, pl.Map):
        keys, items = values.map.keys().explode(), values.map.values().explode()
        return pl.Map(
            type_for(held.key, keys, is_part=True), type_for(held.value, items, is_part=True)
        )
    stored = stored_type(given)
    wide = _wider(held, stored, is_part=is_part)
    is_alike = held.is_integer() == wide.is_integer() and held.is_float() == stored.is_float()
    is_alike = is_alike and held.is_decimal() == stored.is_decimal()
    if is_alike and widens(held, wide) and widens(stored, wide):
        return wide
    try:
        exactly("", values, held)
    except DataError:
        return wide
    return held  # type: ignore[no-any-return]


def exactly(table: str, values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """As `enforce_type`. Also, a date is its midnight, and a part with no value takes any type."""
    if values.dtype == dtype:
        return values
    blanked = _checked(table, values, dtype)
    # Not strict, because only that cast matches struct fields by name and fills missing ones.
    return values.cast(blanked, strict=False).cast(dtype, strict=False)


def _checked(table: str, values: pl.Series, wanted: Any) -> Any:
    """Raise unless the values fit `wanted`. Return their type, with Null for all-null parts."""
    given, column = values.dtype, values.name
    if given == wanted:
        return given
    if not values.count():
        return pl.Null()
    if isinstance(given, pl.Struct) and isinstance(wanted, pl.Struct):
        types = wanted.to_schema()
        if set(values.struct.fields) <= set(types):
            return pl.Struct(
                {
                    it.name: _checked(table, it.alias(f"{column}.{it.name}"), types[it.name])
                    for it in values.struct.unnest()
                }
            )
    if isinstance(given, pl.List | pl.Array) and isinstance(wanted, pl.List):
        return pl.List(_checked(table, values.explode(), wanted.inner))
    is_day = given == pl.Date and wanted == _TIMESTAMP
    if not (is_day and values.cast(wanted, strict=False).cast(given).equals(values)):
        enforce_type(table, values, wanted)
    return given


def _merged(one: Any, other: Any, of_leaves: Callable[[Any, Any], pl.DataType]) -> pl.DataType:
    if isinstance(one, pl.Struct) and isinstance(other, pl.Struct):
        theirs = other.to_schema()
        return pl.Struct(
            {
                name: _merged(dtype, theirs[name], of_leaves) if name in theirs else dtype
                for name, dtype in one.to_schema().items()
            }
        )
    if isinstance(one, pl.List | pl.Array) and isinstance(other, pl.List | pl.Array):
        return pl.List(_merged(one.inner, other.inner, of_leaves))
    if isinstance(one, pl.Map) and isinstance(other, pl.Map):
        parts = ((one.key, other.key), (one.value, other.value))
        return pl.Map(*(_merged(*pair, of_leaves) for pair in parts))
    return of_leaves(one, other)


def _wider(held: pl.DataType, given: pl.DataType, *, is_part: bool) -> pl.DataType:
    if held == given:
        return held
    # Text may stand for a part that has had no value yet.
    if (is_part and held == pl.String) or (held == pl.Date and given == _TIMESTAMP):
        return given
    both = (held, given)
    if not all(it.is_numeric() for it in both):
        return held
    if all(it.is_integer() for it in both):
        return given if widens(held, given) else held
    if any(it.is_float() for it in both):
        return held if any(it.is_decimal() for it in both) else pl.Float64()
    wholes, scales = zip(*map(_digits, both), strict=True)
    return pl.Decimal(min(max(wholes) + max(scales), _MOST_DIGITS), max(scales))


def _digits(dtype: Any) -> tuple[int, int]:
    """The digits that a type has before the decimal point, and after it."""
    if isinstance(dtype, pl.Decimal):
        return (dtype.precision or _MOST_DIGITS) - dtype.scale, dtype.scale
    return _DIGITS[dtype.base_type()], 0
