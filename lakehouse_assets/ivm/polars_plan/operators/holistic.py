"""Recognises the aggregates that follow from counts of a group's values."""

from typing import Any

import polars as pl

from lakehouse_assets.ivm.algebra.holistic import Ends
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_read
from lakehouse_assets.ivm.polars_plan.expressions.dependence import (
    Dependence,
    children,
    operation_name,
)
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    decode_expression,
    encode_expression,
    may_hold,
    placeholder,
    rewrite,
    split,
    walk,
)

_MOST_REACH = 1000
_METHODS = ("Nearest", "Lower", "Higher", "Midpoint", "Linear", "Equiprobable")


def read_ends(name: str, raw: Raw, schema: pl.Schema) -> Ends | None:
    """The aggregate as `Ends`, if all that it reads is one value's `top_k` or its like."""
    if not may_hold(raw, "TopK", "Slice"):
        return None
    tops: list[tuple[Raw, int]] = []

    def hidden(piece: Raw) -> Raw | None:
        if (top := _top(piece)) is None:
            return None
        tops.append(top)
        return decode_expression(pl.lit(None))

    rest = rewrite(raw, hidden)
    if not tops or columns_read(rest, schema) or "Len" in walk(rest):
        return None
    inner, reach = tops[0][0], max(reach for _, reach in tops)
    is_one_value = all(value == inner for value, _ in tops) and columns_read(inner, schema)
    if not (is_one_value and Dependence.is_row_wise(inner, schema) and reach <= _MOST_REACH):
        return None
    Dependence(schema).shape(raw)  # It raises if the order of the rows matters.

    def aggregate(values: pl.Expr) -> pl.Expr:
        def over_values(piece: Raw) -> Raw | None:
            if _top(piece) is None:
                return None
            own = rewrite(piece, lambda it: decode_expression(values) if it == inner else None)
            # top_k gives any order, on which the last digit of a sum would depend.
            is_unordered = operation_name(piece) == "TopK"
            return decode_expression(encode_expression(own).sort()) if is_unordered else own

        return encode_expression(rewrite(raw, over_values))

    value = encode_expression(inner)
    (dtype,) = placeholder(schema).select(value).collect_schema().dtypes()
    ends = Ends(name, "holistic", value, dtype, dtype, reach=reach, aggregate=aggregate)
    return ends if ends.is_adjustable else None


def quantile_options(raw: Raw) -> tuple[float, str]:
    """The share and the method of a `quantile` or a `median`."""
    match raw:
        case {"Agg": {"Median": _}}:
            return 0.5, "median"
        case {"Function": {"function": {"Quantile": {"method": method}}, "input": [_, share]}}:
            if method in _METHODS and isinstance(number := _constant(share), int | float):
                return float(number), method.lower()
    raise Unprovable("Quantile")


def _constant(raw: Raw) -> Any:
    """A literal's value, or None."""
    is_scalar = split(raw)[0] == "Literal" and split(raw["Literal"])[0] in ("Dyn", "Scalar")
    return pl.select(encode_expression(raw)).item() if is_scalar else None


def _top(raw: Raw) -> tuple[Raw, int] | None:
    """The value and the count of a `top_k`, a `bottom_k`, or a `head` or `tail` after `sort`."""
    match raw:
        case {"Function": {"function": {"TopK": _}, "input": [value, count]}}:
            reach = _constant(count)
            return (value, reach) if isinstance(reach, int) else None
        case {"Slice": {"input": {"Sort": _} as ordered, "offset": offset, "length": length}}:
            start, count = _constant(offset), _constant(length)
            if isinstance(start, int) and isinstance(count, int):
                return children(ordered)[0], -start if start < 0 else start + count
    return None
