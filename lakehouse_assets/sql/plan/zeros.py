"""Keeps -0.0 apart from 0.0 where rows that are equal are computed only once.

The two are equal, and so one key of a join or a group. But their text differs, as do their angles.
"""

from collections.abc import Callable, Iterable, Mapping

from lakehouse_assets.expressions.functions.scalar import FUNCTIONS, case
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import (
    Value,
    columns_of,
    is_column,
    substituted,
    typed,
)
from lakehouse_assets.sql.plan.nodes import Node
from lakehouse_assets.sql.plan.traversal import changed

_TESTS = ("=", "<>", "<", "<=", ">", ">=", "<=>", "in", "is null", "abs")
_LOGIC = ("and", "or", "not", "case")
_ARITHMETIC = ("+", "-", "*", "negative", "coalesce", "cast")


def telling_apart(column: Value, values: Iterable[Value]) -> Value | None:
    """A further key for equal values of the column, if any of `values` may differ between them."""
    if not _has_floats(column.dtype) or all(_is_blind(it, column.sql) for it in values):
        return None
    if column.dtype.is_nested():
        return typed(column.sql, types.STRING)
    is_negative = f"(signbit({column.sql}) AND NOT isnan({column.sql}))"
    return Value(is_negative, types.BOOLEAN).described("sign bit", column)


def with_exact_zeros(plan: Node, outer: Mapping[str, Type], hold: Callable[[Value], Value]) -> Node:
    """A correlated plan that gives each outer row its own zero.

    Such a plan runs once for each distinct outer value. `hold` gives the outer rows a column.
    """
    columns = [Value(name, dtype) for name, dtype in outer.items() if _has_floats(dtype)]
    held: dict[Value, Value] = {}

    def exact(value: Value) -> Value:
        restored = {}
        for column in columns:
            if key := telling_apart(column, [value]):
                held[key] = held.get(key) or hold(key)
                restored[column.sql] = _restored(column, held[key])
        return substituted(value, restored) if restored else value

    found = changed(plan, exact) if columns else plan
    return found if held else plan


def _restored(column: Value, key: Value) -> Value:
    if column.dtype.is_nested():
        return typed(key.sql, column.dtype)
    size = FUNCTIONS["abs"](column).described("abs", column)
    return case([key], [typed(f"-({size.sql})", size.dtype).described("negative", size)], size)


def _has_floats(dtype: Type) -> bool:
    return bool(dtype.is_float() or (dtype.is_nested() and "Float" in str(dtype)))


def _is_blind(value: Value, name: str) -> bool:
    """Whether it is the very same for either zero in that column."""
    if name not in columns_of(value):
        return True
    test = _is_equal if value.op in _TESTS else _is_blind
    is_known = value.op in (*_TESTS, *_LOGIC) and bool(value.args)
    return is_known and all(test(each, name) for each in value.args)


def _is_equal(value: Value, name: str) -> bool:
    """Whether it is at most the other zero."""
    if value.op in _ARITHMETIC and value.dtype.is_numeric() and value.args:
        return all(_is_equal(each, name) for each in value.args)
    return is_column(value) or _is_blind(value, name)
