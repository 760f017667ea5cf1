"""Small plans and expressions that the analyzer and the rewrites both make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lakehouse_assets.expressions.analyzer.windows import order_sql
from lakehouse_assets.expressions.functions.aggregates import aggregate_call
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.types import BOOLEAN
from lakehouse_assets.expressions.typing.values import (
    Over,
    Value,
    Window,
    number,
    operation,
)
from lakehouse_assets.sql.plan.nodes import Aggregate, Extend, Filter, Node, SortKey

NewName = Callable[[str], str]
"""Generates a column's name, given what to call it in a message."""

TRUE, FALSE = Value("True", BOOLEAN, True), Value("False", BOOLEAN, False)


def filtered(plan: Node, conditions: Sequence[Value]) -> Node:
    return Filter(plan, conditions) if conditions else plan


def extended(plan: Node, columns: Mapping[str, Value]) -> Node:
    return Extend(plan, columns) if columns else plan


def distinct(plan: Node, columns: Sequence[str]) -> Aggregate:
    return Aggregate(plan, {name: plan.column(name) for name in columns})


def is_known(value: Value) -> Value:
    return operation("not", [operation("is null", [value])])


def compared_with(value: Value, operator: str, count: int) -> Value:
    return operation(operator, comparable([value, number(str(count))]))


def count_of_rows() -> Value:
    return aggregate_call("count", number("1"))


def row_number(partition: Sequence[Value], keys: Sequence[SortKey]) -> Value:
    order = ", ".join(order_sql(key.value, key.descending, key.nulls_first) for key in keys)
    return aggregate_call("row_number", over=Over(window=Window(tuple(partition), order)))


def window_of(call: Value) -> Window:
    assert call.over is not None
    assert call.over.window is not None
    return call.over.window


def partitioned(call: Value, keys: Sequence[Value]) -> Value:
    """A window call, with these keys added to its PARTITION BY."""
    assert call.over is not None
    old = window_of(call)
    new = replace(old, partition=(*keys, *old.partition))
    sql = call.sql.replace(f"OVER ({old.sql})", f"OVER ({new.sql})")
    return replace(call, sql=sql, over=replace(call.over, window=new))
