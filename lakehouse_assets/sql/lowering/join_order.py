"""Orders inner joins, so that each has a key and the rows are thinned early.

There are no statistics to go by: a view's plan must be the same whatever its tables hold. The
chain starts at the table that is joined to the most others, which in a star is the fact table.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from lakehouse_assets.expressions.lowering.scalars import is_safe
from lakehouse_assets.expressions.typing.failures import draws_random
from lakehouse_assets.expressions.typing.values import Value, columns_of
from lakehouse_assets.sql.lowering.conditions import JoinKey, join_key, reads_only
from lakehouse_assets.sql.plan.building import filtered
from lakehouse_assets.sql.plan.nodes import Aggregate, Extend, Filter, Join, Node, Reuse, Scan
from lakehouse_assets.sql.plan.traversal import columns_in, each_node


def is_inner(node: Node) -> bool:
    return isinstance(node, Join) and node.kind == "inner" and not node.is_lateral


def flattened(node: Node) -> tuple[list[Node], list[Value]]:
    """The tables of a tree of inner joins, and its conditions in the order written."""
    if any(map(draws_random, node.values)):  # After a later join it would draw for other rows.
        return [node], []
    if isinstance(node, Filter) and is_inner(node.input):
        tables, conditions = flattened(node.input)
        return tables, [*conditions, *node.conditions]
    if not isinstance(node, Join) or node.is_lateral or node.kind in ("right", "full"):
        return [node], []
    tables, conditions = flattened(node.left)
    if node.kind == "inner":
        more, others = flattened(node.right)
        return [*tables, *more], [*conditions, *others, *node.conditions]
    # In `a, b LEFT JOIN c`, the table `a` may be joined to `b` only through a later one.
    read = [name for name in columns_in(node.conditions) if name not in node.right.schema]
    owner = next((each for each in tables if all(name in each.schema for name in read)), None)
    if conditions or owner is None or len(tables) == 1:
        return [node], []
    return [replace(node, left=each) if each is owner else each for each in tables], []


def joined(tables: Sequence[Node], conditions: Sequence[Value]) -> Node:
    """Join the tables. A condition that can fail, unless it is a key, comes after all joins."""
    waiting, conditions = list(tables), list(conditions)

    def partners(table: Node) -> int:
        return sum(bool(_keys(conditions, table, other)) for other in tables if other is not table)

    def taken(chosen: Sequence[Value]) -> list[Value]:
        conditions[:] = [each for each in conditions if not any(each is it for it in chosen)]
        return list(chosen)

    plan = max(waiting, key=partners)
    waiting.remove(plan)
    while waiting:
        table = max(waiting, key=lambda each: _promise(plan, each, conditions))
        waiting.remove(table)
        keys = taken([each for each in conditions if join_key(each, plan.schema, table.schema)])
        if not all(map(is_safe, keys)):  # Their guards must come first.
            plan, table = (
                filtered(side, taken([it for it in conditions if reads_only(it, side.schema)]))
                for side in (plan, table)
            )
        both = plan.schema | table.schema
        tests = taken([each for each in conditions if reads_only(each, both) and is_safe(each)])
        plan = Join("inner", plan, table, [*keys, *tests])
    return filtered(plan, conditions)


def _promise(plan: Node, table: Node, conditions: Sequence[Value]) -> tuple[int, ...]:
    """How good it is to join this table next. Among equals, the first written is taken."""
    keys = _keys(conditions, plan, table)
    both = plan.schema | table.schema
    is_tested = any(reads_only(it, both) and not reads_only(it, plan.schema) for it in conditions)
    own = _likely_key(table)
    is_lookup = own is not None and set(own) <= set(columns_in(key.right for key in keys))
    theirs = {name for each in each_node(plan) if isinstance(each, Scan) for name in _first(each)}
    is_looked_up = any(name in theirs for key in keys for name in columns_of(key.left))
    return (
        bool(keys) or (is_lookup and is_tested),
        is_lookup and is_tested,
        is_lookup and _is_thinned(table),
        is_looked_up,
        len(keys),
        is_tested,
    )


def _keys(conditions: Sequence[Value], left: Node, right: Node) -> list[JoinKey]:
    return [key for each in conditions if (key := join_key(each, left.schema, right.schema))]


def _likely_key(node: Node) -> Collection[str] | None:
    """Columns that probably tell the rows apart. Only speed depends on the guess."""
    match node:
        case Scan():
            return _first(node)
        case Aggregate():
            return node.keys
        case Filter() | Extend():
            return _likely_key(node.input)
        case Join(kind="semi" | "anti" | "left"):
            return _likely_key(node.left)
        case Reuse() if (key := _likely_key(node.plan)) is not None:
            names = [new for new, old in node.columns.items() if old in key]
            return names if len(names) == len(key) else None
    return None


def _first(scan: Scan) -> list[str]:
    """Tables mostly begin with their key."""
    return list(scan.columns)[:1]


def _is_thinned(node: Node) -> bool:
    return any(isinstance(each, Filter | Join) for each in each_node(node))
