"""Lowers a join with any condition to Polars' joins on equal columns."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from lakehouse_assets.expressions.lowering.in_engine import TODAY
from lakehouse_assets.expressions.lowering.scalars import is_safe
from lakehouse_assets.expressions.typing.failures import draws_random
from lakehouse_assets.expressions.typing.values import Value, is_column
from lakehouse_assets.sql.lowering.conditions import JoinKey, join_key, reads_only
from lakehouse_assets.sql.lowering.rows import Rows
from lakehouse_assets.sql.plan.building import TRUE, NewName, is_known
from lakehouse_assets.sql.plan.nodes import Join
from lakehouse_assets.sql.plan.traversal import columns_in
from lakehouse_assets.sql.plan.zeros import telling_apart


def joined(node: Join, left: Rows, right: Rows, new_name: NewName) -> Rows:
    keys, rest = _keys(node)
    if node.kind == "inner" or not rest:
        rows = _on_keys(node.kind, left, right, keys, new_name)
        return rows.where(rest) if keys else _crossed(rows, rest, new_name)
    schema = node.left.schema | node.right.schema
    read = [Value(name, schema[name]) for name in columns_in(node.conditions)]
    read += filter(None, [telling_apart(each, node.conditions) for each in read])
    if any(map(draws_random, rest)):  # Even rows that are alike may match differently.
        read = [Value(new_name("row"), pl.get_index_type()) for _ in node.inputs]
        left, right = left.numbered(read[0].sql), right.numbered(read[1].sql)
    left, right = left.shared(), right.shared() if node.kind == "full" else right
    # A condition on one side comes first, since it may guard a key.
    can_fail = not all(is_safe(part) for key in keys for part in (key.left, key.right))
    early = [each for each in rest if can_fail or is_safe(each)]
    own = [[each for each in early if reads_only(each, side.schema)] for side in node.inputs]
    pairs = _on_keys("inner", left.where(own[0]), right.where(own[1]), keys, new_name)
    rest = [each for each in rest if each not in own[0] + own[1]]
    pairs = pairs.where(rest) if keys else _crossed(pairs, rest, new_name)
    pairs = pairs if node.kind in ("semi", "anti") else pairs.shared()

    def having(side: Rows, how: str) -> Rows:
        """Rows have no identity, but those alike in what the condition reads match alike."""
        twins = {new_name("matched"): it for it in read if reads_only(it, side.columns)}
        same = [JoinKey(it, Value(name, it.dtype), nulls_equal=True) for name, it in twins.items()]
        return _on_keys(how, side, pairs.selecting(twins) if twins else pairs, same, new_name)

    if node.kind in ("semi", "anti"):
        return having(left, node.kind)
    alone = [having(side, "anti") for side in ((left, right) if node.kind == "full" else (left,))]
    return Rows(pl.concat([it.frame for it in (pairs, *alone)], how="diagonal"), pairs.columns)


def _crossed(pairs: Rows, conditions: Sequence[Value], new_name: NewName) -> Rows:
    """A view takes the filter after a cross join into it, and cannot follow the day there."""
    dated = {new_name("test"): it for it in conditions if TODAY.sql in it.sql and is_safe(it)}
    before = [each for each in conditions if TODAY.sql not in each.sql and is_safe(each)]
    after = [each for each in conditions if not is_safe(each)]
    tests = [Value(name, each.dtype) for name, each in dated.items()]
    return pairs.where(before).adding(dated).where([*tests, *after])


def _keys(node: Join) -> tuple[list[JoinKey], list[Value]]:
    """The equalities to join on, and the other conditions."""
    conditions = [each for each in dict.fromkeys(node.conditions) if each != TRUE]
    keys = {each: join_key(each, node.left.schema, node.right.schema) for each in conditions}
    if node.kind == "full" and any(key and not key.nulls_equal for key in keys.values()):
        # Nulls are equal in all of Polars' keys or in none, and no side may lose its nulls.
        keys = {each: None if key and key.nulls_equal else key for each, key in keys.items()}
    found = [key for key in dict.fromkeys(keys.values()) if key]
    return found, [each for each, key in keys.items() if key is None]


def _on_keys(how: Any, left: Rows, right: Rows, keys: Sequence[JoinKey], new_name: NewName) -> Rows:
    if not keys and how == "inner":
        return Rows(left.frame.join(right.frame, how="cross"), [*left.columns, *right.columns])
    keys = keys or [JoinKey(TRUE, TRUE, nulls_equal=False)]
    left, ours = left.holding([_bare(key.left) for key in keys], new_name)
    right, theirs = right.holding([_bare(key.right) for key in keys], new_name)
    if nulls_equal := any(key.nulls_equal for key in keys):
        strict = (
            Value(n, key.right.dtype)
            for n, key in zip(theirs, keys, strict=True)
            if not key.nulls_equal
        )
        right = right.where([*map(is_known, strict)])
    frame = left.frame.join(
        right.frame, left_on=ours, right_on=theirs, how=how, nulls_equal=nulls_equal, coalesce=False
    )
    return Rows(frame, left.columns if how in ("semi", "anti") else [*left.columns, *right.columns])


def _bare(key: Value) -> Value:
    """Polars joins integers of different widths, and a view can look up only a plain column."""
    if key.op != "cast" or not is_column(inner := key.args[0]):
        return key
    is_widened = inner.dtype in (pl.Int8, pl.Int16, pl.Int32) and key.dtype == pl.Int64
    return inner if is_widened else key
