"""Dividing floats, so that a row's result does not depend on the rows beside it.

Polars multiplies by the reciprocal where it holds the divisor as one value for a batch of several
rows, and otherwise divides. So 35 / 100 >= 0.35, or 49.0 // 49, could come out one way when a row
is added and the other way when it is removed. By a constant we always multiply, and by a column we
always divide: a join, a window or a `when` can leave that as one value for some batches only.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import polars as pl

from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    decode_expression,
    encode_expression,
    may_hold,
    result_schema,
    rewrite,
    walk,
)

_DIVISIONS = ("TrueDivide", "RustDivide", "FloorDivide", "Modulus")
_ELEMENT, _FIELD = "__lh_element", "__lh_field_"


def divides(raw: Raw) -> bool:
    pieces = walk(raw) if may_hold(raw, *_DIVISIONS) else ()
    return any(isinstance(it, dict) and it.get("op") in _DIVISIONS for it in pieces)


def is_constant(raw: Raw, schema: pl.Schema, constants: Collection[str] = ()) -> bool:
    """Whether the expression is a scalar computed from literals and `constants` columns alone."""
    for name in (it for it in constants if may_hold(raw, it)):
        raw = _swapped(raw, [({"Column": name}, decode_expression(pl.lit(None, schema[name])))])
    names = (key for it in walk(raw) for key in (it if isinstance(it, dict) else [it]))
    reads_rows = any(name in ("Column", "Selector", "Len") for name in names)
    return not reads_rows and _is_scalar(raw, schema)


def with_steady_division(
    raw: Raw, schema: pl.Schema, constants: Collection[str] = (), *, in_groups: bool = False
) -> Raw:
    """Rewrite float divisions so that their results do not depend on the batch.

    Outside groups an aggregate is one value, which Polars always divides.
    """

    def steady(piece: Raw) -> Raw | None:
        match piece:
            case {"BinaryExpr": {"left": given, "op": op, "right": right}} if op in _DIVISIONS:
                left, right = rewrite(given, steady), rewrite(right, steady)
                plain = {"BinaryExpr": {"left": left, "op": op, "right": right}}
                with suppress(pl.exceptions.PolarsError):
                    if not _gives_floats(plain, schema):
                        return plain
                    is_one = _is_scalar(left, schema)
                    # Polars' floor division does not take a column for a constant.
                    if is_constant(right, schema, () if op == "FloorDivide" else constants):
                        return _multiplied(plain, schema) if in_groups or not is_one else plain
                    if not (is_one or _is_scalar(right, schema)):
                        return _divided(plain, given, schema)
                    if in_groups and is_one and _is_scalar(right, schema) and _has_ternary(right):
                        # Not `given`, whose aggregates would be kept as state as well.
                        return _divided(plain, left, schema)
                return plain
            case {"Over": dict(body)}:
                return {"Over": with_steady_division(body, schema, constants, in_groups=True)}
            case {"Eval": dict(body)} | {"StructEval": dict(body)}:
                ((kind, _),) = piece.items()
                inner = _in_evaluation(body["evaluation"], _dtype(body["expr"], schema), schema)
                return {kind: body | {"expr": rewrite(body["expr"], steady), "evaluation": inner}}
        return None

    return rewrite(raw, steady) if divides(raw) else raw


def _gives_floats(division: Raw, schema: pl.Schema) -> bool:
    """Whether numbers are divided into floats. Durations are left out: their units may differ."""
    leaf = _leaf(_dtype(division, schema))
    divisors = result_schema(division["BinaryExpr"]["right"], schema).dtypes()
    return leaf is not None and leaf.is_float() and pl.Duration not in divisors


def _has_ternary(raw: Raw) -> bool:
    return any(isinstance(it, dict) and "Ternary" in it for it in walk(raw))


def _divided(division: Raw, dividend: Raw, schema: pl.Schema) -> Raw:
    """Force a true division, by broadcasting the divisor to the dividend's length."""
    body, dtype = division["BinaryExpr"], _dtype(division, schema)
    if any(each.is_nested() for each in result_schema(body["right"], schema).dtypes()):
        return division
    ones = encode_expression(dividend).is_null().is_not_null().cast(_leaf(dtype))
    divisor = encode_expression(body["right"]).cast(_leaf(dtype)) * ones
    spread = {"BinaryExpr": body | {"right": decode_expression(divisor)}}
    return spread if _dtype(spread, schema) == dtype else division


def _multiplied(division: Raw, schema: pl.Schema) -> Raw:
    body, dtype = division["BinaryExpr"], _dtype(division, schema)
    leaf = _leaf(dtype)
    value = encode_expression(body["left"]).cast(dtype)
    divisor = encode_expression(body["right"]).cast(leaf)
    result = value * (pl.lit(1, leaf) / divisor)
    if body["op"] in ("FloorDivide", "Modulus"):
        result = result.floor() if body["op"] == "FloorDivide" else value - result.floor() * divisor
    product = decode_expression(result)
    return product if _dtype(product, schema) == dtype else division


def _in_evaluation(evaluation: Raw, holder: Any, schema: pl.Schema) -> Raw:
    """Rewrite the body of `list.eval` or `with_fields`, treating elements and fields as columns."""
    own: list[tuple[Raw, str, Any]]
    if isinstance(holder, pl.Struct):
        own = [({"Field": [it.name]}, _FIELD + it.name, it.dtype) for it in holder.fields]
    else:
        own = [("Element", _ELEMENT, getattr(holder, "inner", holder))]

    pairs = [(piece, {"Column": name}) for piece, name, _ in own]
    wider = pl.Schema({**schema, **{name: dtype for _, name, dtype in own}})
    steady = with_steady_division(_swapped(evaluation, pairs), wider, in_groups=True)
    return _swapped(steady, [(new, old) for old, new in pairs])


def _swapped(raw: Raw, pairs: list[tuple[Raw, Raw]]) -> Raw:
    return rewrite(raw, lambda it: next((new for old, new in pairs if it == old), None))


def _is_scalar(raw: Raw, schema: pl.Schema) -> bool:
    return encode_expression(raw).meta.is_scalar(schema=schema)


def _dtype(raw: Raw, schema: pl.Schema) -> Any:
    return _shared(result_schema(raw, schema).dtypes())


def _leaf(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return _shared([_leaf(field.dtype) for field in dtype.fields])
    return _leaf(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype


def _shared(dtypes: list[Any]) -> Any:
    """The type that all of them have, or None."""
    return dtypes[0] if dtypes and dtypes.count(dtypes[0]) == len(dtypes) else None
